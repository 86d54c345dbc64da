"""What makes a step fast on a CPU leaves its result as it was."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from bert_tf import InputError
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute import devices, tensorflow_devices
from bert_tf.modeling import layers
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from bert_tf.training import cpu_gradients
from bert_tf.training.options import TrainingOptions
from bert_tf.training.step import Step
from bert_tf.training.used_words import WORD_TABLE
from tests import toys
from tests.conftest import FIXTURES

TASK = Classification(labels=("no", "yes"), max_seq_length=16)
ROWS = [
    {"text": f"{word} {letter}", "label": label} for letter in "abc" for word, label in [("good", "yes"), ("bad", "no")]
]
EXAMPLES = TASK.featurize_labelled(ROWS, toys.start().tokenizer, training=True)


def new_step(chosen, source, width=12, **changes):
    model = Model(TASK, toys.start(num_hidden_layers=1, hidden_size=width, initializer_range=0.05), chosen)
    options = TrainingOptions(num_train_steps=6, train_batch_size=2, num_warmup_steps=0, **changes)
    return model, Step(model, source, options)


@pytest.mark.parametrize("optimizer", ["adamw", pytest.param("lamb", marks=pytest.mark.slow)])
def test_moments_for_the_used_words_alone_give_the_whole_tables_weights_and_checkpoint(optimizer):
    source, unknown = Packer(EXAMPLES, True), Packer(EXAMPLES, True)
    unknown.word_ids = lambda: None
    options = {"learning_rate": 0.01, "weight_decay": 0.5, "optimizer": optimizer}
    (model, step), (whole_model, whole) = (new_step(devices.choose(), own, **options) for own in (source, unknown))
    before = model.weights()[WORD_TABLE]
    step.run_to(4), whole.run_to(4)
    assert step.optimizer.moments[f"{WORD_TABLE}.m"].shape == (8, 12)  # [PAD], [CLS], [SEP] and five words
    assert_allclose(model.weights()[WORD_TABLE], whole_model.weights()[WORD_TABLE], atol=1e-6)
    assert (np.abs(model.weights()[WORD_TABLE][-1]) < np.abs(before[-1])).all()  # an unused word still decays

    stored = whole.optimizer.state()
    step.optimizer.reset()
    step.optimizer.restore(stored)
    assert stored[f"{WORD_TABLE}.v"].any()
    for name, value in step.optimizer.state().items():
        assert np.array_equal(value, stored[name])


@pytest.mark.parametrize(("name", "arguments"), [("gelu_erf", ()), ("standardize", (0.1,))])
def test_the_written_out_gradients_are_those_of_automatic_differentiation(name, arguments):
    x, upstream = tf.unstack(3 * tf.random.stateless_normal([2, 4, 5, 6], [0, 0]))

    def with_gradient(module):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = getattr(module, name)(x, *arguments)
        return y, tape.gradient(y, x, upstream)

    assert_allclose(with_gradient(cpu_gradients), with_gradient(layers), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "onednn", "options", "width", "dtype"),
    [
        ("avx2 avx512_bf16", None, {}, 384, "bfloat16"),
        ("avx2 amx_bf16", "1", {}, 384, "bfloat16"),
        ("avx2 avx512f avx512_vnni", None, {}, 384, "float32"),
        ("avx512_bf16", "0", {}, 384, "float32"),
        ("avx512_bf16", None, {}, 120, "float32"),
        ("avx512_bf16", None, {"dtype": "float32"}, 384, "float32"),
        ("avx512_bf16", None, {"xla": True}, 384, "float32"),
    ],
)
def test_steps_are_in_bfloat16_where_the_processor_and_the_model_gain(
    monkeypatch, tmp_path, flags, onednn, options, width, dtype
):
    (info := tmp_path / "cpuinfo").write_text(f"model name\t: a processor\nflags\t\t: fpu {flags}\n")
    monkeypatch.setattr(tensorflow_devices, "_CPU_INFO", info)
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    if onednn:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    chosen = devices.choose(**options)
    assert chosen.for_steps(width).dtype == dtype
    assert chosen.dtype == "float32"


def test_bfloat16_steps_train_the_weights_that_evaluation_reads_in_float32():
    exact = devices.choose(dtype="float32")
    results = []
    for chosen in (exact, dataclasses.replace(exact, has_fast_bfloat16=True)):
        model, step = new_step(chosen, Packer(EXAMPLES, True), width=258, learning_rate=1e-4)
        before = model.run(EXAMPLES, 6).losses["classification"]
        results.append((before, step.run_to(6)["classification"], model.run(EXAMPLES, 6).losses["classification"]))
    (before, trained, after), (half_before, half_trained, half_after) = results
    assert half_before == before and half_trained != trained
    assert half_trained == pytest.approx(trained, rel=0.02)
    assert abs(half_after - after) < 0.1 * (before - after)
    assert Step(model, Packer(EXAMPLES, True), TrainingOptions(is_originals_line=True)).update.network is model.network


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["families-v1/modernbert", "families-v1/deberta", "families-v1/mpnet", "models-v1/language_model"]
)
def test_other_architectures_share_their_weights_with_a_bfloat16_step(monkeypatch, name):
    monkeypatch.setattr(tensorflow_devices, "_LEAST_BFLOAT16_WIDTH", 1)
    start, chosen = resolve(FIXTURES / name), dataclasses.replace(devices.choose(xla=False), has_fast_bfloat16=True)
    model = Model.to_train(TASK, start.with_dropout(0), chosen, 0)
    examples = TASK.featurize_labelled(ROWS, model.tokenizer, training=True)
    step = Step(
        model, Packer(examples, True), TrainingOptions(train_batch_size=6, learning_rate=1e-3, num_train_steps=9)
    )
    before = model.run(examples, 6).losses["classification"]
    assert step.run_to(1)["classification"] == pytest.approx(before, rel=0.05)
    step.run_to(9)
    assert step.update.network is not model.network and model.run(examples, 6).losses["classification"] < before


def test_frozen_layers_and_the_embeddings_keep_their_weights():
    model = Model(TASK, toys.start(), devices.choose(xla=False))
    before, source = model.weights(), Packer(EXAMPLES, True)
    Step(model, source, TrainingOptions(freeze_layers=1, train_batch_size=2)).run_to(2)
    moved = {name for name, value in model.weights().items() if (value != before[name]).any()}
    assert {name.rsplit(".", 1)[0][:16] for name in moved} == {"encoder.blocks.1", "encoder.pooler.d", "classifier"}
    with pytest.raises(InputError, match="none of the model's 2 distinct layers"):
        Step(model, source, TrainingOptions(freeze_layers=2))
