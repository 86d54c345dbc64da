"""Dynamic masking: `tf.data` draws new masks for each pass over the records.

Dimensions: B records, L tokens in a record, P masked positions at most.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bert_tf.modeling.layers import Tensors
from bert_tf.text.base import BaseTokenizer

Noise = Callable[[int, int], tf.Tensor]  # (which draw, N) -> [B, N], uniform in [0, 1)
_TRIES = 4  # to place a span, for each of P


def unmasked(batch: Tensors) -> Tensors:
    """Returns the records with their masked tokens restored."""
    used = tf.where(batch["masked_lm_weights"][:, 0] > 0)  # [masks, 2]: indices into B and P
    positions, ids = (tf.gather_nd(batch[name][:, 0], used) for name in ("masked_lm_positions", "masked_lm_ids"))
    places = tf.stack([tf.cast(used[:, 0], tf.int32), positions], 1)
    text = tf.tensor_scatter_nd_update(batch["input_ids"], places, ids)
    return {name: values for name, values in batch.items() if "masked_lm" not in name} | {"input_ids": text}


@dataclasses.dataclass(frozen=True)
class Masking:
    tokenizer: BaseTokenizer
    odds: tuple[float, ...]  # of spans of 1, 2, 3... words. A single value masks word pieces instead.
    by_span: bool = False  # choose [MASK], random or unchanged once for a whole span
    share: float = 0.15
    vectorized: bool = False  # faster for word pieces, but draws other masks, so a resumed run must not switch

    def __call__(self, batch: Tensors, noise: Noise) -> Tensors:
        batch = unmasked(batch)
        ids, length = batch["input_ids"], batch["input_ids"].shape[1]
        # The last span may overshoot the share. Refusing it would make long spans rarer than their odds.
        places = min(length, max(1, round(self.share * length)) + 2 * (len(self.odds) - 1))
        real = batch["input_mask"] > 0
        is_text = real & (ids != self.tokenizer.cls_id) & (ids != self.tokenizer.sep_id)
        wanted = tf.maximum(1.0, tf.round(self.share * tf.cast(_count(real), tf.float32)))  # [B, 1]
        before, after = (
            _pieces(is_text, wanted, noise) if self.vectorized else self._spans(ids, is_text, wanted, places, noise)
        )

        positions = tf.argsort(tf.cast(after == 0, tf.int32), stable=True)[:, :places]  # the chosen ones, in order
        used = tf.cast(tf.gather(after, positions, batch_dims=1) > 0, tf.int32)
        fields = {"masked_lm_ids": ids, "span_before": before, "span_after": after}
        fields = {name: tf.gather(values, positions, batch_dims=1) * used for name, values in fields.items()}
        fields |= {"masked_lm_positions": positions * used, "masked_lm_weights": tf.cast(used, tf.float32)}

        draw = tf.gather(noise(0, length), before, batch_dims=1) if self.by_span else noise(0, length)
        size = len(self.tokenizer.vocabulary)
        random_ids = tf.minimum(tf.cast(noise(1, length) * size, tf.int32), size - 1)
        hidden = tf.where(draw < 0.8, self.tokenizer.mask_id, tf.where(draw < 0.9, random_ids, ids))
        masks = {
            name: tf.ensure_shape(values, (ids.shape[0], places))[:, tf.newaxis] for name, values in fields.items()
        }
        return batch | masks | {"input_ids": tf.where(after > 0, hidden, ids)}

    def _spans(
        self, ids: tf.Tensor, is_text: tf.Tensor, wanted: tf.Tensor, places: int, noise: Noise
    ) -> list[tf.Tensor]:
        """Returns the positions just before and after each token's span, [B, L] each, or 0 if it is unmasked."""
        starts_word, spans = is_text, len(self.odds) > 1
        if spans:
            starts_word &= tf.gather(self.tokenizer.starts_word, ids) | ~tf.roll(is_text, 1, 1)
        word, words = tf.cumsum(tf.cast(starts_word, tf.int32), 1) - 1, _count(starts_word)  # [B, L] and [B, 1]
        position, odds = tf.range(ids.shape[1]), np.array(self.odds) / sum(self.odds)
        counts = 1 + np.arange(len(odds))
        enough = tf.maximum(0.5, wanted - float(odds @ counts**2 / (odds @ counts)) / 2)  # less the mean overshoot
        sizes = 1 + tf.reduce_sum(tf.cast(noise(2, places)[..., tf.newaxis] > odds.cumsum()[:-1], tf.int32), 2)
        starts = noise(3, _TRIES * places)

        def lacking(after: tf.Tensor) -> tf.Tensor:
            return tf.cast(_count(after > 0), tf.float32) < enough

        def try_span(tries: tf.Tensor, done: tf.Tensor, before: tf.Tensor, after: tf.Tensor) -> tuple:
            # A span that does not fit tries another start, and keeps its size.
            size = tf.minimum(tf.gather(sizes, tf.minimum(done, places - 1), batch_dims=1), (words + 1) // 2)
            first = tf.cast(starts[:, tries, tf.newaxis] * tf.cast(words - size + 1, tf.float32), tf.int32)
            span = is_text & (first <= word) & (word < first + size)
            left = tf.argmax(span, 1, tf.int32)[:, tf.newaxis] - 1
            right = left + _count(span) + 1
            near = (left <= position) & (position <= right) if spans else span  # its two neighbours must stay visible
            clashes = _count(near & (after > 0)) + _count(span & (position >= right))  # the second: [SEP] lies within
            fits = lacking(after) & (clashes == 0) & (_count(span | (after > 0)) <= places)
            span &= fits
            return tries + 1, done + tf.cast(fits, tf.int32), tf.where(span, left, before), tf.where(span, right, after)

        return tf.while_loop(
            lambda tries, done, before, after: (tries < _TRIES * places) & tf.reduce_any(lacking(after)),
            try_span,
            (0, tf.zeros_like(words), tf.zeros_like(ids), tf.zeros_like(ids)),
        )[2:]


def _pieces(is_text: tf.Tensor, wanted: tf.Tensor, noise: Noise) -> list[tf.Tensor]:
    """Returns what `_spans` does, for one-token spans. These may touch, so all are drawn at once."""
    length = is_text.shape[1]
    rank = tf.argsort(tf.argsort(tf.where(is_text, noise(2, length), 1.0), stable=True))
    chosen = tf.cast(is_text & (rank < tf.cast(wanted, tf.int32)), tf.int32)
    return [(tf.range(length) + side) * chosen for side in (-1, 1)]


def _count(flags: tf.Tensor) -> tf.Tensor:
    """[B, L] -> [B, 1]."""
    return tf.reduce_sum(tf.cast(flags, tf.int32), 1, keepdims=True)
