"""The layout of a batch. `batching.packing` makes batches, and networks read them through these functions.

A batch has R rows of T tokens. Packing puts several short examples end to end in one row, so a row has S slots, each
for one example. Without packing, S is 1. Filler rows and empty slots are all zeros. An example may have branches:
sequences that do not attend to each other, such as the choices of a question.

    input_ids, segment_ids, input_mask   [R, T]
    slots, position_ids                  [R, T]       if packed: each token's slot, from 1, and its position there
    branches                             [R, T]       if the task has branches: each token's branch
    anchors                              [R, T]       links a word to the facts attached to it; see `tasks.facts`
    starts, lengths                      [R, S]       where each example lies in its row
    example_ids                          [R, S]       numbered from 1
    a task's fields, such as targets     [R, S, ...]
"""

import functools

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.heads import mean_pooling
from bert_tf.modeling.layers import Tensor, Tensors, gather_positions


def as_batch(inputs: Tensors) -> Tensors:
    """Turns an export's inputs, which have one example in each row, into a batch."""
    return inputs | {"starts": ops.zeros_like(inputs["input_ids"][:, :1])}


def encoder_inputs(batch: Tensors, output_positions: Tensor | None = None) -> Tensors:
    names = ("input_ids", "input_mask", "segment_ids", "position_ids")
    inputs = {name: batch[name] for name in names if name in batch}
    # Examples that share a row do not attend to each other, and nor do the branches of one example.
    masks = {name: _same(batch[name]) for name in ("slots", "branches") if name in batch}
    if "anchors" in batch:  # but a word of the text, which is branch 0, and its facts do
        is_text = ops.equal(batch["branches"], 0)
        masks["branches"] |= _same(batch["anchors"]) & ~_same(is_text)
    if masks:
        inputs["attention_mask"] = functools.reduce(ops.logical_and, masks.values())
    if output_positions is not None:
        inputs["output_positions"] = output_positions
    return inputs


def _same(values: Tensor) -> Tensor:
    """Returns [R, T, T]: whether two tokens of a row have the same value."""
    return ops.equal(ops.expand_dims(values, 1), ops.expand_dims(values, 2))


def branches_as_examples(batch: Tensors, branch_starts: Tensor) -> Tensors:
    """Gives each of an example's C branches a slot. The branches start at `branch_starts` [R, S, C]."""
    rows, slots, count = ops.shape(branch_starts)
    return {name: values for name, values in batch.items() if name != "branches"} | {
        "slots": ops.maximum((token_slots(batch) - 1) * count + batch["branches"], 0),
        "starts": ops.reshape(in_row(batch, branch_starts), (rows, slots * count)),
    }


def token_slots(batch: Tensors) -> Tensor:
    """Returns [R, T]: each token's slot, from 1, or 0 for padding."""
    return batch.get("slots", batch["input_mask"])


def text_slots(batch: Tensors) -> Tensor:
    """Returns `token_slots`, with 0 for the tokens of facts too."""
    return ops.where(batch["branches"] > 0, 0, token_slots(batch)) if "anchors" in batch else token_slots(batch)


def slot_mask(batch: Tensors) -> Tensor:
    """Returns [R, S, T]: 1.0 where a token belongs to a slot's example."""
    if "slots" not in batch:
        return ops.cast(ops.expand_dims(batch["input_mask"], 1), "float32")
    numbers = 1 + ops.arange(ops.shape(batch["starts"])[1])
    return ops.cast(ops.equal(ops.expand_dims(batch["slots"], 1), ops.expand_dims(numbers, 1)), "float32")


def token_counts(batch: Tensors) -> Tensor:
    """Returns each example's length as a float, [R, S, 1]."""
    return ops.sum(slot_mask(batch), 2, keepdims=True)


def has_next(batch: Tensors) -> Tensor:
    """Returns [R, T - 1]: 1.0 where a token and the next belong to one example."""
    slots = token_slots(batch)
    return ops.cast(ops.equal(slots[..., :-1], slots[..., 1:]) & (slots[..., 1:] > 0), "float32")


def is_example(batch: Tensors) -> Tensor:
    """Returns [R, S]: 1.0 for an example, 0.0 for filler."""
    return ops.cast(batch["example_ids"] > 0, "float32")


def first_tokens(batch: Tensors) -> Tensor:
    """Returns [R, S]: the position of each example's [CLS] in its row."""
    return batch["starts"]


def last_tokens(batch: Tensors) -> Tensor:
    return ops.maximum(batch["starts"] + ops.cast(token_counts(batch)[:, :, 0], "int32") - 1, 0)


def in_row(batch: Tensors, positions: Tensor) -> Tensor:
    """Converts `positions` [R, S, P] from counting within an example to counting within its row."""
    return ops.expand_dims(batch["starts"], 2) + positions


def token_numbers(batch: Tensors) -> Tensor:
    """Returns [R, T]: each token's position in its example, from 1."""
    return batch["position_ids"] + 1 if "position_ids" in batch else ops.cumsum(batch["input_mask"], 1)


def mean_states(batch: Tensors, states: Tensor) -> Tensor:
    """Averages `states` [R, T, D] over each example's tokens, giving [R, S, D]."""
    mask = slot_mask(batch)
    return ops.matmul(mask, ops.cast(states, "float32")) / ops.maximum(ops.sum(mask, 2, keepdims=True), 1)


def mean_pooled_states(batch: Tensors, states: Tensor, config: BertConfig) -> Tensor:
    """Returns the pooler's input under --mean_pooling, [R, S, D]."""
    return mean_pooling(gather_positions(states, first_tokens(batch)), mean_states(batch, states), config)


def max_states(batch: Tensors, states: Tensor) -> Tensor:
    """Max-pools each example's states, giving [R, S, D]. A mask in place of `segment_max` would need [R, S, T, D]."""
    rows, size = ops.shape(states)[0], states.shape[2]
    groups = ops.shape(batch["starts"])[1] + 1  # in each row: the padding, then the slots
    group = token_slots(batch) + groups * ops.expand_dims(ops.arange(rows, dtype="int32"), 1)
    largest = ops.segment_max(ops.reshape(states, (-1, size)), ops.reshape(group, (-1,)), rows * groups)
    return ops.where(token_counts(batch) > 0, ops.reshape(largest, (rows, groups, size))[:, 1:], 0)


def by_example(batch: Tensors, values: Tensor, pad_value: float) -> Tensor:
    """Splits `values` [R, T, D] by example, giving [R, S, T, D] with each [CLS] at position 0."""
    rows, width = ops.shape(values)[:2]
    positions = ops.minimum(in_row(batch, ops.arange(width)), width - 1)  # [R, S, T]
    gathered = gather_positions(values, ops.reshape(positions, (rows, -1)))
    is_token = ops.expand_dims(ops.arange(width) < ops.expand_dims(batch["lengths"], 2), 3)
    return ops.where(is_token, ops.reshape(gathered, (*ops.shape(positions), values.shape[2])), pad_value)
