"""Packing changes the cost of a batch, and nothing else."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bert_tf.data.batching.packing import Packer, first_fit
from bert_tf.distribute import devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Examples
from bert_tf.training.loop import train
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder
from tests import toys

TASK = Classification(labels=("a", "b", "c"), class_weights=(1.0, 2.0, 0.5), max_seq_length=30, pairs=True)


@pytest.fixture(scope="module")
def examples():
    random = np.random.default_rng(0)
    texts = [
        [random.integers(5, 60, n).tolist() for n in random.integers(0, [5, 2 + 18 * (i % 6 == 0)])] for i in range(19)
    ]
    return Examples.from_ids(toys.start().tokenizer, texts, {"targets": random.integers(3, size=19, dtype="int32")})


fit = tf.function(first_fit, input_signature=[tf.TensorSpec(shape, tf.int32) for shape in ([None], [], [])])


@settings(max_examples=60)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=25), st.integers(1, 6))
def test_examples_never_overlap_and_no_two_rows_could_be_one(lengths, max_slots):
    row, slot, start = (values.numpy() for values in fit(lengths, 20, max_slots))
    cells = [(r, s + i) for r, s, length in zip(row, start, lengths, strict=True) for i in range(length)]
    assert len(set(cells)) == len(cells) and max(column for _, column in cells) < 20
    assert len(set(zip(row, slot, strict=True))) == len(lengths) and slot.max() < max_slots
    used = np.bincount(row, np.maximum(lengths, np.ceil(20 / max_slots)))  # a short example still takes a slot
    assert all(used[a] + used[b] > 20 for a in range(len(used)) for b in range(a))


def test_packed_and_padded_give_the_same_loss_and_gradients(examples):
    network = toys.model(TASK).network

    def loss_and_gradients(pack):
        batch = Packer(examples, pack).batch(tf.range(19))
        with tf.GradientTape() as tape:
            loss = network.loss_sums(batch, network.forward(batch))[TASK.name] / network.loss_counts(batch)[TASK.name]
        return len(batch["input_ids"]), [
            loss,
            *map(tf.convert_to_tensor, tape.gradient(loss, network.trainable_weights)),
        ]

    (packed_rows, packed), (padded_rows, padded) = loss_and_gradients(True), loss_and_gradients(False)
    assert packed_rows < 10 and padded_rows == 19
    for one, other in zip(packed, padded, strict=True):
        assert_allclose(one, other, atol=1e-5)


def test_every_way_of_batching_gives_each_example_its_own_logits_in_order(examples):
    def logits(batch_size, **placement):
        return Model(TASK, toys.start(), devices.choose(**placement)).run(examples, batch_size).predictions["logits"]

    alone = logits(1, pack=False)
    assert alone.shape == (19, 3)
    assert_allclose(logits(8), alone, atol=1e-5)
    assert_allclose(logits(9, num_cpu_replicas=2, xla=True), alone, atol=1e-5)


@pytest.mark.slow
def test_packed_training_with_static_shapes_and_overflow_is_padded_training(examples, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Packer, "typical_rows", lambda self, batch_size: 2
    )  # so most batches need several micro-batches
    options = TrainingOptions(num_train_steps=4, train_batch_size=9, learning_rate=0.01, dropout=0.0)
    for name, pack in (("packed", True), ("padded", False)):
        chosen = devices.choose(pack=pack, xla=pack or None)
        train(
            TASK, toys.start(num_hidden_layers=1), Packer(examples, pack), options, chosen, RunFolder(tmp_path / name)
        )
    assert toys.largest_difference(tmp_path / "packed", tmp_path / "padded") < 2e-4


def chosen_ids(examples, batch_size, first_step, steps, grouped):
    batches = Packer(examples, False, group_by_length=grouped).shuffled(batch_size, False, 7, first_step).take(steps)
    return [int(i) for batch in batches for i in batch["example_ids"][:, 0]]


@pytest.mark.parametrize("grouped", [False, True])
def test_each_epoch_is_a_new_order_of_all_examples_wherever_a_run_resumes(examples, grouped):
    whole = chosen_ids(examples, 2, 0, 19, grouped)
    assert sorted(whole[:19]) == sorted(whole[19:]) == list(range(1, 20))
    assert whole[:19] not in (whole[19:], sorted(whole[:19]))
    assert chosen_ids(examples, 2, 11, 8, grouped) == whole[22:]


def test_grouped_batches_have_like_lengths_in_every_epoch_and_come_in_no_order():
    lengths = np.random.default_rng(0).integers(1, 100, 403)  # two groups of 50 batches, and 3 over
    examples = Examples.from_ids(toys.start().tokenizer, [[[7] * n] for n in lengths], {})
    batches = lengths[np.reshape(chosen_ids(examples, 4, 0, 201, True), (201, 4)) - 1]
    for epoch in (batches[:100], batches[101:]):
        assert np.ptp(epoch, axis=1).mean() < 3  # at random, 60
        assert 0.35 < np.mean(np.diff(epoch.max(1)) > 0) < 0.65
    assert np.ptp(batches[:100], axis=1).mean() > 1  # sorted as one group, 0.7


def test_a_grouped_batch_may_be_larger_than_the_data(examples):
    assert sorted(chosen_ids(examples, 57, 1, 1, True)) == sorted([*range(1, 20)] * 3)


def test_only_the_batches_that_have_long_rows_are_smaller():
    examples = Examples.from_ids(toys.start().tokenizer, [[[7] * n] for n in (1022, 9, 9, 1022, 9, 9, 9, 1022, 9)], {})
    assert [len(batch["input_ids"]) for batch in Packer(examples, False, 2048).one_epoch(8, static=False)] == [2, 2, 5]


def test_training_batches_have_few_shapes_and_little_padding():
    lengths = np.random.default_rng(0).geometric(1 / 12, 3000)
    examples = Examples.from_ids(toys.start().tokenizer, [[[7] * n] for n in lengths], {})
    batches = list(Packer(examples, True).shuffled(32, False, 0, 0).take(60).as_numpy_iterator())
    assert len({batch["lengths"].max() for batch in batches}) > 20
    assert len({(batch["input_ids"].shape[1], batch["starts"].shape[1]) for batch in batches}) <= 4
    for batch in batches:
        assert batch["input_mask"].sum() == examples.lengths[batch["example_ids"][batch["example_ids"] > 0] - 1].sum()
    assert np.mean([batch["input_mask"].mean() for batch in batches]) > 0.88
