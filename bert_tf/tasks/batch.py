"""A batch, and what every task needs in order to read one.

A batch has R rows of T tokens, and each row has S slots for examples. Unpacked, S is 1.

    input_ids, segment_ids, input_mask   [R, T]
    slots, position_ids                  [R, T]       when packed: whose each token is, from 1, and its place there
    branches                             [R, T]       if a task has them: an example's parts that do not see each other
    anchors                              [R, T]       likewise: which word each branch hangs from; see `tasks.facts`
    starts, lengths                      [R, S]       where in its row each example lies
    example_ids                          [R, S]       from 1
    a task's own fields                  [R, S, ...]

Filler rows and empty slots are all zeros.
"""

import functools

import numpy as np
from keras import ops

from bert_tf.modeling.layers import Tensor, gather_positions

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]


def encoder_inputs(batch: Tensors, output_positions: Tensor | None = None) -> Tensors:
    names = ("input_ids", "input_mask", "segment_ids", "position_ids")
    inputs = {name: batch[name] for name in names if name in batch}
    # Examples that share a row do not see each other, and nor do the branches of one example.
    masks = {name: _same(batch[name]) for name in ("slots", "branches") if name in batch}
    if "anchors" in batch:  # but a word of the trunk, which is branch 0, and the branches that hang from it do
        trunk = ops.equal(batch["branches"], 0)
        masks["branches"] |= _same(batch["anchors"]) & ~_same(trunk)
    if masks:
        inputs["attention_mask"] = functools.reduce(ops.logical_and, masks.values())
    if output_positions is not None:
        inputs["output_positions"] = output_positions
    return inputs


def _same(values: Tensor) -> Tensor:
    """[R, T] -> [R, T, T]."""
    return ops.equal(ops.expand_dims(values, 1), ops.expand_dims(values, 2))


def ownership(batch: Tensors) -> Tensor:
    """[R, S, T]: 1.0 for each example's own tokens. Rows with no `slots` hold one example each."""
    if "slots" not in batch:
        return ops.cast(ops.expand_dims(batch["input_mask"], 1), "float32")
    numbers = 1 + ops.arange(ops.shape(batch["starts"])[1])
    return ops.cast(ops.equal(ops.expand_dims(batch["slots"], 1), ops.expand_dims(numbers, 1)), "float32")


def mean_states(batch: Tensors, states: Tensor) -> Tensor:
    """[R, T, D] -> [R, S, D]."""
    own = ownership(batch)
    return ops.matmul(own, ops.cast(states, "float32")) / ops.maximum(ops.sum(own, 2, keepdims=True), 1)


def by_slot(batch: Tensors, values: Tensor) -> Tensor:
    """[R, T, D] -> [R, S, T, D]: each example's values from its [CLS] on. Those past its length mean nothing."""
    rows, width = ops.shape(values)[:2]
    positions = ops.minimum(ops.expand_dims(batch["starts"], 2) + ops.arange(width), width - 1)  # [R, S, T]
    gathered = gather_positions(values, ops.reshape(positions, (rows, -1)))
    return ops.reshape(gathered, (*ops.shape(positions), values.shape[2]))


def is_example(batch: Tensors) -> Tensor:
    """[R, S]: 1.0 for an example, 0.0 for filler."""
    return ops.cast(batch["example_ids"] > 0, "float32")


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
