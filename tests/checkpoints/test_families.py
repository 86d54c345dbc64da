"""What every family does, at toy size, against transformers: load, answer, train, save, reopen and export."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import bert_tf
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.families.registry import FAMILIES
from bert_tf.data.records.manifest import read_manifest
from bert_tf.export import checking, onnx, saved_model
from bert_tf.modeling.layers import named_weights
from tests import toys
from tests.checkpoints.conftest import agrees, edited

# By how their classes' names start. This BERT has XLM-RoBERTa's tokenizer.
NAMES = sorted({family.class_prefix for family in FAMILIES.values()})
HEADS = ["ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice"]
TEXTS = ["The film was good.", "bad", "南京 ?", "Ann left Oslo, and the film was bad.", "good", "Who left?"]
LABELS = ["yes", "no", "no", "no", "yes", "who"]
QUICK = {"auto": False, "max_seq_length": 48, "train_batch_size": 6, "num_train_steps": 2}


@pytest.fixture(params=NAMES)
def family(request):
    return request.param


@pytest.mark.parametrize("head", [*HEADS, "ForMaskedLM"])
def test_each_head_is_read_and_written_as_transformers_has_it(oracle, made, family, head, tmp_path):
    model = bert_tf.load(made(family, head))._model
    assert agrees(oracle, model, made(family, head), family + head)
    model.save(tmp_path)
    assert agrees(oracle, model, tmp_path, family + head)
    assert resolving.resolve(tmp_path).config == model.config
    assert toys.largest_difference(tmp_path, made(family, head)) == 0


def test_every_layer_of_a_bare_encoder_is_transformers_padded_and_packed(oracle, made, family, tmp_path):
    folder, lengths = made(family, "Model"), (11, 4, 7)
    encoder, inputs = bert_tf.BertEncoder.from_pretrained(folder), toys.inputs(lengths, vocab_size=30)
    del inputs["segment_ids"]
    real, owners = inputs["input_mask"] == 1, np.repeat(range(3), lengths)
    expected = np.array(oracle("hidden_states", model=folder, inputs=inputs))[:, real]
    packed = {
        "input_ids": inputs["input_ids"][real][None],
        "position_ids": real.nonzero()[1][None].astype("int32"),
        "attention_mask": (owners[:, None] == owners)[None],
    }
    for own, tokens in ((inputs, real), (packed, 0)):
        outputs = encoder(own, all_layers=True)
        states = np.array([outputs["embedding_output"], *outputs["layer_outputs"]])
        assert_allclose(states[:, tokens], expected, atol=2e-5)
    short = encoder({"input_ids": inputs["input_ids"][1:2, :4], "output_positions": np.array([[3, 0]], "int32")})
    assert_allclose(short["sequence_output"][0], expected[-1, [14, 11]], atol=2e-5)

    encoder.save(tmp_path / "encoder.keras")
    again = keras.saving.load_model(tmp_path / "encoder.keras")
    assert_allclose(again(inputs)["sequence_output"].numpy()[real], expected[-1], atol=2e-5)


@pytest.mark.slow
def test_it_learns_and_then_answers_alike_here_in_transformers_and_exported(oracle, made, family, cli, tmp_path):
    rows = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
    options = QUICK | {"num_train_steps": 80, "learning_rate": 0.01, "dropout": 0, "probe": True}
    model = bert_tf.fine_tune(made(family), train=rows * 3, output_dir=tmp_path / "run", **options)
    answers = model.predict(TEXTS)
    assert [answer["label"] for answer in answers] == LABELS

    saved, rows = tmp_path / "run/model", [[text] for text in TEXTS]
    assert json.loads((saved / "config.json").read_bytes())["architectures"] == [f"{family}ForSequenceClassification"]
    logits = oracle("released.each_alone", model=saved, architecture="AutoModelForSequenceClassification", rows=rows)
    assert_allclose([list(answer["scores"].values()) for answer in answers], softmax(logits, 1), atol=1e-4)
    states = oracle("released.last_states", model=saved, rows=rows)
    assert_allclose(model.embed(TEXTS), [np.mean(own, 0) for own in states], atol=1e-4)

    inputs = checking.padded(*checking.encode(model._model, [{"text": text} for text in TEXTS]))
    for name, runtime in (("saved_model", saved_model), ("onnx", onnx)):
        cli("export", model=saved, output_dir=tmp_path / name, format=name)
        assert_allclose(runtime.load(str(tmp_path / name))(inputs)["logits"], logits, atol=1e-4)
        assert bert_tf.Tokenizer.from_pretrained(tmp_path / name).encode(*TEXTS[:2]) == model._model.tokenizer.encode(
            *TEXTS[:2]
        )


@pytest.mark.slow
def test_it_goes_on_pretraining_from_records_in_its_own_tokens(oracle, made, family, cli, saved, tmp_path):
    corpus, records = saved("corpus.txt", "\n".join([*TEXTS, ""] * 3)), tmp_path / "records/all"
    start = made(family)
    if family == "Albert":  # transformers 5 saves it without the segments that sentence order needs
        inputs = ["input_ids", "token_type_ids", "attention_mask"]
        start = edited(start, tmp_path / "start", "tokenizer_config.json", model_input_names=inputs)
    cli("prepare", input_file=corpus, model=start, output_file=records, max_seq_length=40)
    assert read_manifest(records).settings["recipe"] == ("albert" if family == "Albert" else "roberta")
    flags = {"input_file": records.parent / "*", "init_checkpoint": start, "output_dir": tmp_path / "run"}
    cli(
        "pretrain",
        **flags,
        num_train_steps=30,
        eval_steps=30,
        num_warmup_steps=1,
        learning_rate=0.01,
        train_batch_size=4,
        iterations_per_loop=5,
    )
    losses = [row["loss"] for row in toys.metrics(tmp_path / "run", "train")]
    assert losses[-1] < 0.9 * losses[0]
    head = "ForPreTraining" if family == "Albert" else "ForMaskedLM"
    assert agrees(oracle, bert_tf.load(tmp_path / "run")._model, tmp_path / "run/model", family + head)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "head", "row"),
    [
        ("tagging", "ForTokenClassification", {"words": ["Ann", "left", "南京"], "tags": ["B-P", "O", "B-L"]}),
        (
            "question_answering",
            "ForQuestionAnswering",
            {"question": "Who?", "context": "So Ann left.", "answer": "Ann"},
        ),
        ("multiple_choice", "ForMultipleChoice", {"context": "The film", "choices": ["good", "was bad"], "label": 1}),
    ],
)
def test_modernberts_other_tasks_train_from_its_pretrained_head(oracle, made, task, head, row, tmp_path):
    model = bert_tf.fine_tune(made("ModernBert"), task, train=[row] * 6, learning_rate=1e-4, **QUICK)
    model.save(tmp_path)
    assert agrees(oracle, model._model, tmp_path, "ModernBert" + head)
    before, after = resolving.resolve(made("ModernBert")).weights, model._model.weights()
    assert 0 < np.abs(after["encoder.pooler.dense.kernel"] - before["masked_lm.dense.kernel"]).max() < 1e-3


@pytest.mark.parametrize("family", ["MPNet", "ModernBert", "DebertaV2"])
def test_a_recomputed_block_gives_every_weight_the_same_gradient(made, family):
    def gradients(recompute):
        encoder = bert_tf.BertEncoder.from_pretrained(made(family, "Model"), pooler=False, recompute=recompute)
        with tf.GradientTape() as tape:
            outputs = encoder(tf.nest.map_structure(tf.constant, toys.inputs(vocab_size=30)), seed=tf.constant([1, 2]))
            loss = tf.reduce_sum(tf.sin(outputs["sequence_output"]))
        return tape.gradient(loss, {name: weight.value for name, weight in named_weights(encoder).items()})

    kept, recomputed = gradients(False), gradients(True)
    for name, gradient in kept.items():
        assert_allclose(tf.convert_to_tensor(recomputed[name]), tf.convert_to_tensor(gradient), atol=1e-4)


def test_mpnets_distances_fall_in_transformers_buckets_however_far(oracle, made):
    folder, inputs = made("MPNet", "Model", max_position_embeddings=150), toys.inputs([140], vocab_size=30)
    del inputs["segment_ids"]
    ours = bert_tf.BertEncoder.from_pretrained(folder)(inputs)["sequence_output"]
    assert_allclose(ours, oracle("hidden_states", model=folder, inputs=inputs)[-1], atol=2e-5)


def test_no_tensor_of_modernberts_local_blocks_grows_with_the_square_of_the_length(made):
    config = resolving.resolve(made("ModernBert", max_position_embeddings=1000)).config
    encoder = bert_tf.BertEncoder(config)

    @tf.function
    def local_block(ids):
        return encoder.blocks[1](
            encoder.embeddings(ids, None, None, None), encoder.architecture.attention_bias({"input_ids": ids})
        )

    graph = local_block.get_concrete_function(tf.TensorSpec([1, 1000], tf.int32)).graph
    sizes = [tensor.shape.num_elements() for operation in graph.get_operations() for tensor in operation.outputs]
    assert None not in sizes and max(sizes) <= 1000 * 2 * config.intermediate_size


@pytest.mark.parametrize(
    "change",
    [
        {"rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 3.0}}, "global_rope_theta": 9e4},
        {"rope_parameters": None, "global_rope_theta": 3.0, "local_rope_theta": 7.0},
        {"layer_types": ["full_attention", "sliding_attention"] * 2},
        {"layer_types": None, "global_attn_every_n_layers": 1},
        {"classifier_pooling": "cls", "position_embedding_type": "sans_pos"},
        {"norm_eps": 0.1, "layer_norm_eps": 1e-5},
    ],
)
def test_either_spelling_of_modernberts_settings_acts_as_in_transformers(oracle, made, change, tmp_path):
    usual = made("ModernBert", "ForSequenceClassification")
    model = bert_tf.load(edited(usual, tmp_path / "edited", "config.json", **change))._model
    assert model.config != resolving.resolve(usual).config
    model.save(tmp_path / "saved")
    for folder in ("edited", "saved"):
        assert agrees(oracle, model, tmp_path / folder, "ModernBertForSequenceClassification")


def test_a_layer_below_modernberts_last_is_written_without_the_final_norm(oracle, made, cli, saved, tmp_path):
    folder, output = made("ModernBert"), tmp_path / "out.npy"
    cli("features", model=folder, input_file=saved("in.txt", TEXTS[0]), output_file=output, layers=1, pooling="cls")
    ids = bert_tf.Tokenizer.from_pretrained(folder).encode(TEXTS[0]).ids
    assert_allclose(
        np.load(output)[0], oracle("hidden_states", model=folder, inputs={"input_ids": [ids]})[2][0][0], atol=2e-5
    )


@pytest.mark.parametrize("embedding_size", [8, 12])
def test_electras_discriminator_scores_each_token(oracle, made, embedding_size, tmp_path):
    model = bert_tf.load(made("Electra", "ForPreTraining", embedding_size=embedding_size))
    model.save(tmp_path)
    logits = oracle(
        "released.each_alone", model=tmp_path, architecture="ElectraForPreTraining", rows=[[t] for t in TEXTS]
    )
    answers = model.predict(TEXTS)
    assert [token["token"] for token in answers[2]["tokens"]] == ["南", "京", "?"]
    for answer, own in zip(answers, logits, strict=True):
        assert_allclose([token["replaced"] for token in answer["tokens"]], expit(own[1:-1]), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("ModernBert", {"mlp_bias": True}, "mlp_bias"),
        ("ModernBert", {"classifier_activation": "silu"}, "classifier_activation"),
        ("ModernBert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        ("ModernBert", {"rope_parameters": {"full_attention": {"rope_theta": "big"}}}, "global_rope_theta"),
        ("ModernBert", {"layer_types": ["sliding_attention"] * 4}, "evenly spaced"),
        ("DistilBert", {"activation": ["gelu"]}, "wrong form"),
        ("MPNet", {"relative_attention_num_buckets": 64}, "buckets"),
        ("Electra", {"summary_type": "last"}, "summary_type"),
    ],
)
def test_a_variant_that_would_run_wrongly_is_refused(made, tmp_path, family, change, message):
    with pytest.raises(bert_tf.InputError, match=message):
        _ = resolving.resolve(edited(made(family), tmp_path, "config.json", **change)).weights
