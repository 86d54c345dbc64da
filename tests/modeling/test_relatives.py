"""What makes each of BERT's relatives what it is."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from bert_tf.api.predictor import Predictor
from bert_tf.data.batching.masking import Masking, unmasked
from bert_tf.data.batching.packing import Packer
from bert_tf.data.records.record_reader import Records
from bert_tf.distribute.devices import for_serving
from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.language_model.network import LanguageModelNetwork
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.network import build
from bert_tf.tasks.pretraining.recipes import RECIPES
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.training.options import FineTuningOptions
from tests import toys

TOKENIZER = toys.start().tokenizer
GOOD, A, PIECE = (toys.VOCABULARY.index(token) for token in ("good", "a", "##b"))
ELMO = {"context": "recurrent", "embedding_size": 6}


def masked(recipe, text, rows=300):
    """A batch of copies of one record, after masking, with each field [rows, ...]."""
    ids = np.tile(np.array([2, *text, 3, 0, 0], "int32"), (rows, 1))
    none = np.zeros((rows, 1, 1), "int32")
    batch = {"input_ids": ids, "input_mask": ids > 0, "masked_lm_weights": none}
    batch |= {"masked_lm_positions": none, "masked_lm_ids": none}
    masking = Masking(TOKENIZER, RECIPES[recipe].spans, RECIPES[recipe].span_boundary)
    batch = masking(
        {name: tf.constant(values, tf.int32) for name, values in batch.items()},
        lambda draw, count: tf.random.stateless_uniform((rows, count), (5, draw)),
    )
    assert (unmasked(batch)["input_ids"] == ids).numpy().all()
    return {name: values.numpy().reshape(rows, -1) for name, values in batch.items()}


def spans(batch):
    """Each span's row, and the positions just outside it."""
    rows, places = batch["masked_lm_weights"].nonzero()
    return np.unique(np.c_[rows, batch["span_before"][rows, places], batch["span_after"][rows, places]], axis=0)


def test_robertas_masks_differ_between_passes_but_not_between_runs_or_workers(tmp_path):
    records = Records(toys.write_records(tmp_path / "one", toys.records(1, length=40)), "--input_file")
    records.remask = Masking(TOKENIZER, RECIPES["roberta"].spans)

    def masks(first_step, steps, part=slice(None)):
        batches = records.shuffled(2, True, 7, first_step, part).take(steps)
        return [tuple(row) for batch in batches for row in batch["masked_lm_positions"][:, 0].numpy()]

    passes = masks(0, 3)
    assert len(set(passes)) == 6
    assert masks(1, 2, slice(1, None, 2)) == passes[3::2]


def test_robertas_masks_are_berts_in_number_and_kind():
    batch = masked("roberta", [A, PIECE] * 49)
    assert (batch["masked_lm_weights"].sum(1) == 15).all()
    hidden = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], 1)
    assert np.mean(hidden == TOKENIZER.mask_id) == pytest.approx(0.8, abs=0.02)
    assert np.mean(hidden == batch["masked_lm_ids"]) == pytest.approx(0.1, abs=0.02)
    assert set(batch["masked_lm_ids"].flat) == {A, PIECE}


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [("albert", np.array([6, 3, 2]) / 11), ("spanbert", 0.2 * 0.8 ** np.arange(10) / (1 - 0.8**10))],
)
def test_span_lengths_follow_their_distribution(recipe, expected):
    batch = masked(recipe, [GOOD] * 126, rows=1000)
    _, before, after = spans(batch).T
    assert_allclose(np.bincount(after - before - 1)[1:] / len(before), expected, atol=0.015)
    assert batch["masked_lm_weights"].sum(1).mean() == pytest.approx(19, abs=0.6)  # 15%, to a whole token


def test_a_span_is_whole_words_of_one_segment_between_two_visible_tokens():
    text = [A, PIECE, PIECE, GOOD] * 6 + [3] + [GOOD, A, PIECE] * 8
    batch, ids = masked("spanbert", text), np.array([2, *text, 3])
    assert len(spans(batch)) > 300
    for row, before, after in spans(batch):
        chosen = set(batch["masked_lm_positions"][row][batch["masked_lm_weights"][row] > 0])
        assert chosen >= set(range(before + 1, after)) and not chosen & {before, after}
        assert PIECE not in (ids[before + 1], ids[after]) and 3 not in ids[before + 1 : after]
        is_mask = batch["input_ids"][row, before + 1 : after] == TOKENIZER.mask_id
        assert is_mask.all() or is_mask.sum() <= 2  # a random token may be [MASK]


def test_the_span_boundary_loss_reads_the_two_states_outside_and_the_place_within():
    task, inputs = Pretraining(max_seq_length=14, next_sentence=False, span_boundary=True), toys.inputs((9,))
    network = toys.model(task).network
    fields = {"masked_lm_positions": [3, 4], "span_before": [2, 2], "span_after": [5, 5]}
    batch = inputs | {"starts": np.zeros((1, 1), "int32")} | {k: np.array([[v]], "int32") for k, v in fields.items()}
    states = network.encoder(inputs)["sequence_output"].numpy()[0]
    words = network.encoder.embeddings.words
    expected = network.span_boundary(states[[2, 2]], states[[5, 5]], np.array([1, 2]), words)
    assert_allclose(network.forward(batch)["span_boundary"][0, 0], expected, atol=1e-5)


def changes(model, position):
    """[T, H]: which numbers of the last states change with the token at this position."""
    inputs, other = toys.inputs((9, 4)), toys.inputs((9, 4))
    other["input_ids"][0, position] = 1
    one, other = (model.network.encoder(x)["sequence_output"].numpy()[0] for x in (inputs, other))
    return one != other


def test_a_later_token_never_changes_an_earlier_left_to_right_state(oracle, tmp_path):
    model = toys.model(LanguageModel(max_seq_length=14), context="left_to_right")
    assert changes(model, 5).any(1).tolist() == [False] * 5 + [True] * 4

    model.save(tmp_path)
    inputs = toys.inputs()
    theirs = oracle(
        "forward",
        model=tmp_path,
        architecture="BertLMHeadModel",
        inputs=inputs | {"labels": np.where(inputs["input_mask"], inputs["input_ids"], -100)},
    )
    sums = model.network.loss_sums(inputs, model.network.forward(inputs))
    assert theirs["problems"] == [] and float(sums["next_token"]) / (9 + 4 + 7 - 3) == pytest.approx(
        theirs["loss"], abs=1e-5
    )


def test_neither_of_elmos_directions_sees_its_target():
    model = toys.model(LanguageModel(max_seq_length=14, both_ways=True), **ELMO)
    changed = changes(model, 5)
    assert changed[:, :6].any(1).tolist() == [False] * 5 + [True] * 4  # position 4 predicts it from the left
    assert changed[:, 6:].any(1).tolist() == [True] * 6 + [False] * 3  # and position 6 from the right

    def chances(token):
        inputs = toys.inputs((9,))
        inputs["input_ids"][0, 5] = token
        return inputs

    # Only if a prediction does not depend on its target do the chances of all the possible targets add up to 1.
    every = [chances(token) for token in range(len(toys.VOCABULARY))]
    losses = model.network.forward({name: np.concatenate([x[name] for x in every]) for name in every[0]})
    for name, place in (("next_token", 4), ("previous_token", 5)):
        assert np.exp(-losses[name][:, place]).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("shape", [{"context": "left_to_right"}, ELMO], ids=["gpt", "elmo"])
def test_a_one_way_classifier_reads_its_whole_text_packed_or_not(shape):
    start = toys.start(**shape)
    rows = [{"text": text, "label": "a"} for text in ("the film good", "the film bad", "a", "the good bad film . a b")]
    task = toys.task_for(Classification, rows, start, labels=("a", "b"), max_seq_length=20)
    examples, network = task.featurize_labelled(rows, TOKENIZER, True), toys.model(task, **shape).network
    results = []
    for pack in (True, False):
        batch = Packer(examples, pack).batch(tf.range(4))
        outputs, ids = network.forward(batch), batch["example_ids"].numpy()
        results.append((outputs["logits"].numpy()[ids > 0][ids[ids > 0].argsort()], network.loss_sums(batch, outputs)))
    (packed, packed_losses), (padded, padded_losses) = results
    assert_allclose(packed, padded, atol=1e-5)
    assert_allclose(list(packed_losses.values()), list(padded_losses.values()), atol=1e-4)
    assert np.abs(padded[0] - padded[1]).max() > 1e-3  # they differ only in their last word
    if shape == ELMO:
        assert task.freeze_encoder and task.mix_layers
    else:
        alone = LanguageModelNetwork(LanguageModel(max_seq_length=20), network.encoder)
        alone.masked_lm = network.masked_lm
        whole = alone.loss_sums(batch, alone.forward(batch))["next_token"]
        assert float(padded_losses["next_token"]) == pytest.approx(0.5 * float(whole))


def test_auto_keeps_a_causal_models_next_token_loss(tmp_path):
    rows = [{"text": text, "label": text} for text in ("good", "bad")]
    options = FineTuningOptions(dev_fraction=0, given=frozenset({"dev_fraction"}))
    plan = toys.plan(Classification, rows, toys.start(context="left_to_right"), options, for_serving(), tmp_path)
    assert (plan.task.language_model_weight, plan.task.max_seq_length) == (0.5, toys.CONFIG.max_position_embeddings)


def test_a_plain_bert_may_have_an_embedding_size():
    assert BertConfig.from_fields({"vocab_size": 9, "hidden_size": 768, "embedding_size": 768}, "config").is_plain


def test_a_left_to_right_model_is_not_pooled_at_cls():
    with pytest.raises(InputError, match="has seen nothing"):
        Predictor(toys.model(LanguageModel(max_seq_length=14), context="left_to_right")).embed(["a"], pooling="cls")


def test_shared_blocks_give_alberts_parameter_count():
    config = RECIPES["albert"].adapt_config(BertConfig.named("base", vocab_size=30000))
    encoder = build(Pretraining(), config).encoder
    assert sum(np.prod(weight.shape) for weight in encoder.weights) == 11_683_584  # of albert-base-v2
