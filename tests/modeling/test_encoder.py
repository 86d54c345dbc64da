import dataclasses
import doctest

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from bert_tf.errors import InputError
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layers import dropout, named_weights
from tests import toys


@pytest.fixture(scope="module")
def encoder():
    return toys.model().network.encoder


@pytest.mark.parametrize(("size", "count"), [("tiny", 4_385_920), ("base", 109_482_240), ("large", 335_141_888)])
def test_named_sizes_have_the_published_parameter_counts(size, count):
    with keras.StatelessScope(initialize_variables=False):  # shapes without the gigabyte of numbers
        weights = named_weights(Encoder(BertConfig.named(size)))
    assert sum(np.prod(weight.shape) for weight in weights.values()) == count


def test_padding_and_neighbours_do_not_change_a_sentence(encoder):
    batch = toys.inputs()
    alone = encoder({name: values[1:2, :4] for name, values in batch.items()})
    together = encoder(batch)
    assert_allclose(together["sequence_output"][1, :4], alone["sequence_output"][0], atol=1e-5)
    assert_allclose(together["pooled_output"][1], alone["pooled_output"][0], atol=1e-5)


def test_a_pairwise_mask_and_positions_keep_two_sentences_in_one_row_apart(encoder):
    ids, owner = toys.inputs([8])["input_ids"], np.array([0] * 3 + [1] * 5)
    row = {
        "input_ids": ids,
        "position_ids": np.array([[0, 1, 2, 0, 1, 2, 3, 4]]),
        "attention_mask": (owner[:, None] == owner)[None],
    }
    apart = np.concatenate([encoder({"input_ids": part})["sequence_output"] for part in (ids[:, :3], ids[:, 3:])], 1)
    assert_allclose(encoder(row)["sequence_output"], apart, atol=1e-5)
    chosen = encoder(row | {"output_positions": np.array([[3, 0, 7]])})["sequence_output"]
    assert_allclose(chosen, apart[:, [3, 0, 7]], atol=1e-5)


def test_a_padding_mask_under_transformers_name_is_refused(encoder):
    batch = toys.inputs()
    with pytest.raises(ValueError, match="input_mask"):
        encoder({"input_ids": batch["input_ids"], "attention_mask": batch["input_mask"]})
    with pytest.raises(ValueError, match="no input 'token_type_ids'"):
        encoder({"input_ids": batch["input_ids"], "token_type_ids": batch["segment_ids"]})


def test_a_row_beyond_the_last_position_is_refused(encoder):
    with pytest.raises(InputError, match="41 tokens, but the model has 40 positions"):
        encoder(toys.inputs([41]))


def test_every_layer_is_what_a_shorter_encoder_gives(encoder):
    short = Encoder(dataclasses.replace(toys.CONFIG, num_hidden_layers=1))
    for name, weight in named_weights(short).items():
        weight.assign(named_weights(encoder)[name])
    outputs = encoder(toys.inputs(), all_layers=True)
    assert_allclose(outputs["layer_outputs"][0], short(toys.inputs())["sequence_output"], atol=1e-6)
    assert_allclose(outputs["layer_outputs"][1], outputs["sequence_output"])


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_row_of_padding_alone_is_finite_in_half_precision(encoder, policy):
    half = Encoder(toys.CONFIG, dtype=policy)
    for name, weight in named_weights(half).items():
        weight.assign(named_weights(encoder)[name])
    batch = toys.inputs([9, 0, 5])
    states = half(batch)["sequence_output"]
    assert states.dtype.name == policy.removeprefix("mixed_")
    states, real = tf.cast(states, tf.float32).numpy(), batch["input_mask"] == 1
    assert np.isfinite(states).all()
    assert_allclose(states[real], encoder(batch)["sequence_output"].numpy()[real], atol=0.1)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = dropout(tf.ones((300, 700)), 0.1, tf.constant([3, 4])).numpy()
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean() == pytest.approx(1, abs=0.003)


def test_dropout_masks_are_as_unrelated_as_independent_draws_would_be():
    masks = np.array([dropout(tf.ones((200, 500)), 0.3, tf.constant([3, n])).numpy() == 0 for n in (0, 1)], float)
    signs = (masks[0] - 0.3) / np.sqrt(0.3 * 0.7)
    for lines in (signs, signs.T):  # scaled so that for independent draws each is a standard normal
        pairs = (lines @ lines.T)[np.triu_indices(len(lines), 1)] / np.sqrt(lines.shape[1])
        sums = lines.sum(1) / np.sqrt(lines.shape[1])
        assert pairs.std() == pytest.approx(1, abs=0.03) and np.abs(pairs).max() < 6
        assert sums.std() == pytest.approx(1, abs=0.15)
    corners = signs[::2, ::2] * signs[1::2, ::2] * signs[::2, 1::2] * signs[1::2, 1::2]  # which share their factors
    assert abs(corners.mean()) < 4 / np.sqrt(corners.size)
    assert (masks[0] * masks[1]).mean() == pytest.approx(0.09, abs=0.004)


def test_the_encoder_runs_on_pytorch_with_fused_attention(oracle, encoder):
    inputs, weights = toys.inputs(), {name: weight.numpy() for name, weight in named_weights(encoder).items()}
    states = oracle("encoder_on_torch", config=dataclasses.asdict(toys.CONFIG), weights=weights, inputs=inputs)
    assert_allclose(states, encoder(inputs)["sequence_output"], atol=1e-5)


def test_dropout_follows_the_seed_or_else_the_training_flag(encoder):
    def run(**options):
        return encoder(toys.inputs(), **options)["sequence_output"].numpy()

    assert (run(seed=tf.constant([1, 2])) == run(seed=tf.constant([1, 2]))).all()
    assert not np.allclose(run(seed=tf.constant([1, 2])), run(seed=tf.constant([1, 3])))
    assert not np.allclose(run(training=True), run(training=True))
    assert (run() == run()).all()


@pytest.mark.parametrize(
    "change", [{"hidden_size": 10}, {"vocab_size": "5"}, {"hidden_act": "glu"}, {"share_blocks": "false"}]
)
def test_an_impossible_config_names_its_field(change):
    with pytest.raises(InputError, match=next(iter(change))):
        BertConfig(**change)


def test_the_docstrings_example_runs():
    (example,) = doctest.DocTestFinder(recurse=False).find(Encoder)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
