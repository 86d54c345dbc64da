"""Keeps the text of held-out records out of training.

It is not enough to pass over those records: `prepare` writes each passage `--dupe_factor` times, cut at other places.

Dimensions: B records, L tokens in a record.
"""

import numpy as np
import tensorflow as tf

from bert_tf.data.records.record_reader import Records

_RUN = 13  # tokens in a row that two texts seldom share by chance (Brown et al. 2020)
_SAMPLE = 2000


class HeldOutText:
    def __init__(self, records: Records, count: int) -> None:
        """That of the first `count` records."""
        self._records = records
        texts = records.first_texts(count + _SAMPLE)
        self._keys = np.setdiff1d(_keys(texts[:count]), [-1])
        is_clean = ~self.has_some(texts).numpy()
        self._spares = tf.boolean_mask(records.first(count + _SAMPLE), is_clean)
        # Of the other records, those that have some of it, as far as the next ones tell.
        self.share_of_records = 1 - float(is_clean[count:].mean()) if len(texts) > count else 1.0

    def replaced(self, records: tf.Tensor) -> tf.Tensor:
        """Others of the batch stand in for those that have some. Dropping them would shift every later batch."""
        own, has_some = tf.range(tf.size(records)), self.has_some(self._records.texts(records))
        clean = tf.argsort(tf.cast(has_some, tf.int32), stable=True)  # they come first
        turn = tf.cumsum(tf.cast(has_some, tf.int32)) % tf.maximum(1, tf.math.count_nonzero(~has_some, dtype=tf.int32))
        chosen = tf.gather(records, tf.where(has_some, tf.gather(clean, turn), own))
        spares = tf.gather(self._spares, tf.strings.to_hash_bucket_fast(records, len(self._spares)))
        return tf.ensure_shape(tf.where(tf.reduce_all(has_some), spares, chosen), records.shape)  # as in a batch of 1

    def has_some(self, texts: tf.Tensor) -> tf.Tensor:
        keys = _keys(texts)
        places = tf.searchsorted(self._keys[:-1], tf.reshape(keys, [-1]))
        return tf.reduce_any(tf.reshape(tf.gather(self._keys, places), tf.shape(keys)) == keys, 1)


def _keys(texts: tf.Tensor) -> tf.Tensor:
    """A number for each run of tokens, or -1 if it ends in padding. The first run stands for all of a shorter text."""
    size = min(_RUN, texts.shape[1])
    runs = tf.signal.frame(tf.cast(texts, tf.int64), size, 1)  # [B, L - size + 1, size]
    keys = tf.reduce_sum((runs + 1) * np.random.default_rng(0).integers(2**36, size=size), 2)
    return tf.where((runs[:, :, -1] >= 0) | (tf.range(runs.shape[1]) == 0), keys, -1)
