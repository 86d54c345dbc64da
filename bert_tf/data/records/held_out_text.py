"""Keeps the text of held-out records out of training.

Skipping those records is not enough: `prepare` writes each passage `--dupe_factor` times, cut at different places.
"""

import numpy as np
import tensorflow as tf

from bert_tf.data.records.record_reader import Records

_NGRAM = 13  # two texts seldom share this many tokens in a row by chance (Brown et al. 2020)
_SAMPLE = 2000


class HeldOutText:
    """The n-grams of the first `count` records."""

    def __init__(self, records: Records, count: int) -> None:
        self._records = records
        texts = records.first_texts(count + _SAMPLE)
        self._hashes = np.setdiff1d(_ngram_hashes(texts[:count]), [-1])
        is_clean = ~self.overlaps(texts).numpy()
        self._spares = tf.boolean_mask(records.first(count + _SAMPLE), is_clean)
        # The fraction of the other records that contain one, estimated from a sample.
        self.overlap = 1 - float(is_clean[count:].mean()) if len(texts) > count else 1.0

    def replace_overlapping(self, records: tf.Tensor) -> tf.Tensor:
        """Replaces such records with clean ones of the same batch. Dropping them would shift every later batch."""
        overlaps = self.overlaps(self._records.texts(records))
        clean = tf.argsort(tf.cast(overlaps, tf.int32), stable=True)  # the clean ones come first
        turn = tf.cumsum(tf.cast(overlaps, tf.int32)) % tf.maximum(1, tf.math.count_nonzero(~overlaps, dtype=tf.int32))
        chosen = tf.where(overlaps, tf.gather(records, tf.gather(clean, turn)), records)
        spares = tf.gather(self._spares, tf.strings.to_hash_bucket_fast(records, len(self._spares)))
        return tf.ensure_shape(tf.where(tf.reduce_all(overlaps), spares, chosen), records.shape)  # if none is clean

    def overlaps(self, texts: tf.Tensor) -> tf.Tensor:
        hashes = _ngram_hashes(texts)
        places = tf.searchsorted(self._hashes[:-1], tf.reshape(hashes, [-1]))
        return tf.reduce_any(tf.reshape(tf.gather(self._hashes, places), tf.shape(hashes)) == hashes, 1)


def _ngram_hashes(texts: tf.Tensor) -> tf.Tensor:
    """Hashes each n-gram, or gives -1 if it ends in padding. A shorter text counts as one n-gram."""
    n = min(_NGRAM, texts.shape[1])
    ngrams = tf.signal.frame(tf.cast(texts, tf.int64), n, 1)  # [records, length - n + 1, n]
    hashes = tf.reduce_sum((ngrams + 1) * np.random.default_rng(0).integers(2**36, size=n), 2)
    return tf.where((ngrams[:, :, -1] >= 0) | (tf.range(ngrams.shape[1]) == 0), hashes, -1)
