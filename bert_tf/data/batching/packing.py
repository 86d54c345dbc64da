"""Sequence packing: batches of examples in memory, in which short examples share a row to save padding."""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bert_tf.data.batching.sources import ALL, BatchSource, permutation
from bert_tf.data.batching.tracing import for_any_size
from bert_tf.modeling.layers import Tensors
from bert_tf.tasks.examples import Examples

_USUAL_LENGTH = 512
_GROUP = 50  # batches that are sorted together. With more, a batch would be much the same in every epoch
# A training batch's width is rounded up to one of these quantiles of the batches' longest examples.
_WIDTH_QUANTILES, _GROUPED_WIDTH_QUANTILES = (0.5, 0.9, 0.99, 1), np.linspace(0, 1, 17)[1:]
_Shapes = tuple[tuple[int, int], ...]  # each a row's width and its slots, narrowest first


class Packer(BatchSource):
    """Chooses a batch's examples first and packs them second, so packing never changes what an update learns from."""

    def __init__(
        self,
        examples: Examples,
        pack: bool,
        longest_text: int = _USUAL_LENGTH,
        group_by_length: bool = False,
        round_width: bool = False,
        few_shapes: bool = True,
    ) -> None:
        """An example is longer than `longest_text` if it has several texts, which are run as rows of their own.

        `round_width` makes the static width a power of two, so that calls on different examples share compiled shapes.
        Without `few_shapes`, each training batch is only as wide as its longest example.
        """
        self.size: int = len(examples)
        self._examples, self._pack, self._longest_text = examples, pack, longest_text
        # Without packing, a wider row would be more padding.
        self._group_by_length, self._few_shapes = group_by_length, few_shapes and pack
        longest = int(examples.lengths.max())
        rounded = min(longest_text, max(32, 2 ** (longest - 1).bit_length()))
        self._static_width = max(longest, rounded) if round_width else longest
        self._mean_length = float(examples.lengths.mean())
        firsts = examples.lengths.cumsum(dtype=np.int64) - examples.lengths
        with tf.device("CPU"):
            self._tensors = tf.nest.map_structure(
                tf.constant, (examples.tokens, examples.fields, examples.lengths, firsts)
            )

    def shuffled(self, batch_size: int, static: bool, seed: int, first_step: int, part: slice = ALL) -> tf.data.Dataset:
        def epoch(number: tf.Tensor) -> tf.data.Dataset:
            order = permutation(self.size, seed, number)
            if self._group_by_length:
                order = _grouped(order, self._examples.lengths, batch_size, seed, number)
            return tf.data.Dataset.from_tensor_slices(order)

        first, skip = divmod(first_step * batch_size, self.size)
        chosen = tf.data.Dataset.counter(first).flat_map(epoch).skip(skip).batch(batch_size, drop_remainder=True)
        shapes = self._static_shapes if static else self._rounded_shapes(batch_size) if self._few_shapes else ()
        return chosen.map(lambda indices: self._batch(indices[part], shapes))

    @property
    def _static_shapes(self) -> _Shapes:
        return ((self._static_width, math.ceil(2 * self._static_width / self._mean_length)),)

    def _rounded_shapes(self, batch_size: int) -> _Shapes:
        """Returns the few shapes that training batches may have. Each width is some example's length.

        On a CPU, oneDNN generates code for every new shape, which takes a small model longer than the step does.
        """
        lengths = self._examples.lengths
        # The longest of n random examples is under the q-quantile of the lengths with probability qⁿ.
        shares = _GROUPED_WIDTH_QUANTILES if self._group_by_length else np.power(_WIDTH_QUANTILES, 1 / batch_size)
        widths = np.unique(np.quantile(lengths, shares, method="higher")).tolist()
        tokens_per_slot = max(lengths.min(), self._mean_length / 3)  # a shorter example takes as much of its row
        return tuple((width, max(1, int(width / tokens_per_slot))) for width in widths)

    def word_ids(self) -> np.ndarray:
        return np.union1d(self._examples.tokens["input_ids"], [0])  # 0 fills the rest of a row

    def one_epoch(self, batch_size: int, static: bool) -> Iterator[Tensors]:
        # Sorting by length keeps rows short, which makes attention cheap.
        order = np.argsort(-self._examples.lengths, kind="stable").astype(np.int32)
        while len(order):
            size = self._fitting(batch_size, self._static_width if static else int(self._examples.lengths[order[0]]))
            yield self.batch(tf.constant(order[:size]), static)
            order = order[size:]

    def static_batch_size(self, batch_size: int) -> int:
        return self._fitting(batch_size, self._static_width)

    def _fitting(self, batch_size: int, width: int) -> int:
        """Attention's memory grows with the square of the length, so very long rows get smaller batches."""
        return max(1, batch_size * _USUAL_LENGTH**2 // max(_USUAL_LENGTH, min(width, self._longest_text)) ** 2)

    def fingerprint(self) -> str:
        return self._examples.fingerprint() + "-grouped" * self._group_by_length  # a resumed run needs the same order

    def typical_rows(self, batch_size: int) -> int:
        rows = batch_size * self._mean_length / self._static_width
        return min(batch_size, math.ceil(1.1 * rows + math.sqrt(rows))) if self._pack else batch_size

    def batch(self, chosen: tf.Tensor, static: bool = False) -> Tensors:
        """Returns the batch of the E examples with these indices."""
        return self._batch(chosen, self._static_shapes if static else ())

    def _batch(self, chosen: tf.Tensor, shapes: _Shapes) -> Tensors:
        with tf.device("CPU"):
            return _traced_batch(*self._tensors, chosen, self._pack, shapes)


def _grouped(order: tf.Tensor, lengths: np.ndarray, batch_size: int, seed: int, epoch: tf.Tensor) -> tf.Tensor:
    """Reorders an epoch so that each batch has similar lengths, except the two shared with neighbouring epochs."""
    # The first examples complete the previous epoch's last batch.
    first = tf.cast(tf.minimum(-epoch * len(lengths) % batch_size, len(lengths)), tf.int32)
    count = (len(lengths) - first) // batch_size
    before, whole, after = tf.split(order, [first, count * batch_size, -1], num=3)
    places = tf.argsort(tf.gather(lengths, whole), stable=True)
    places = tf.gather(places, tf.argsort(places // (_GROUP * batch_size), stable=True))  # by group, then by length
    batches = tf.reshape(tf.gather(whole, places), [count, batch_size])
    batches = tf.gather(batches, permutation(count, seed, ~epoch))  # another draw than that of `order`
    return tf.concat([before, tf.reshape(batches, [-1]), after], 0)


def _batch(
    tokens: Tensors,
    fields: Tensors,
    all_lengths: tf.Tensor,
    firsts: tf.Tensor,
    chosen: tf.Tensor,
    pack: bool,
    shapes: _Shapes,
) -> Tensors:
    """Uses the first of `shapes` that is wide enough. With no shapes, the batch is a tight fit."""
    lengths = tf.gather(all_lengths, chosen)  # [E]
    longest = tf.reduce_max(lengths)
    width, max_slots = shapes[0] if shapes else (longest, longest)
    if len(shapes) > 1:
        table = tf.constant(shapes)
        width, max_slots = tf.unstack(table[tf.argmax(table[:, 0] >= longest)])
    if pack:
        row, slot, start = first_fit(lengths, width, max_slots)
        slots = max_slots if shapes else tf.reduce_max(slot) + 1
    else:
        row, slot, start, slots = tf.range(tf.size(chosen)), tf.zeros_like(chosen), tf.zeros_like(chosen), 1
    rows = tf.reduce_max(row) + 1

    # For each of the batch's tokens: which example it belongs to, and its position there.
    ragged = tf.ragged.range(lengths)
    owner, position = ragged.value_rowids(), ragged.flat_values
    source = tf.gather(tf.gather(firsts, chosen), owner) + tf.cast(position, tf.int64)
    per_token = {name: tf.gather(values, source) for name, values in tokens.items()}
    per_token["input_mask"] = tf.ones_like(position)
    if pack:
        per_token = {"slots": tf.gather(slot, owner) + 1, "position_ids": position} | per_token
    token_places = tf.stack([tf.gather(row, owner), tf.gather(start, owner) + position], axis=1)

    per_example = {name: tf.gather(values, chosen) for name, values in fields.items()}
    per_example |= {"starts": start, "lengths": lengths, "example_ids": chosen + 1}

    def scattered(arrays: Tensors, places: tf.Tensor, columns: tf.Tensor | int) -> Tensors:
        return {name: tf.scatter_nd(places, x, [rows, columns, *x.shape[1:]]) for name, x in arrays.items()}

    return scattered(per_token, token_places, width) | scattered(per_example, tf.stack([row, slot], axis=1), slots)


_traced_batch = for_any_size(_batch, free_axes=1)


def first_fit(lengths: tf.Tensor, width: tf.Tensor | int, max_slots: tf.Tensor | int) -> list[tf.Tensor]:
    """Returns each example's row, slot and start. Longest first, each goes into the first row with room."""
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    lengths = tf.gather(lengths, order)
    costs = tf.maximum(lengths, -(-width // max_slots))  # so that no row takes more examples than it has slots
    rows = tf.range(tf.size(lengths))  # at worst, one for each example

    def place(state: tuple[tf.Tensor, tf.Tensor], cost: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row = tf.argmax(state[0] >= cost, output_type=tf.int32)
        return tf.where(rows == row, state[0] - cost, state[0]), row

    _, row = tf.scan(place, costs, (tf.zeros_like(rows) + width, tf.constant(0)))  # each row's room, and the choice
    before = tf.cast((row[:, tf.newaxis] == row) & (rows[:, tf.newaxis] > rows), tf.int32)  # [E, E]: earlier in the row
    places = row, tf.reduce_sum(before, 1), tf.reduce_sum(before * lengths, 1)
    return [tf.gather(values, tf.math.invert_permutation(order)) for values in places]
