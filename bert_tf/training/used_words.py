"""Spares the optimizer the words that the training data does not have, without changing its result.

The word table is half of MiniLM's weights and nine tenths of BERT-Tiny's, and a data set uses only part of it. The
other rows never get a gradient, so their moments stay 0, and only weight decay moves them. The optimizer therefore
keeps a gradient and moments for the used rows alone.
"""

import numpy as np
from keras import ops

from bert_tf.modeling.layers import Tensor

WORD_TABLE = "encoder.embeddings.words"


class UsedWords:
    def __init__(self, ids: np.ndarray, vocab_size: int) -> None:
        self.ids = ids  # [U]
        self.places = np.full(vocab_size, len(ids), np.int32)  # [V]: each word's index in `ids`, or U if it is unused
        self.places[ids] = np.arange(len(ids))

    def whole_table(self, rows: np.ndarray) -> np.ndarray:
        """[U, H] -> [V, H], with zeros for the unused words."""
        table = np.zeros((len(self.places), rows.shape[1]), rows.dtype)
        table[self.ids] = rows
        return table


def spread(rows: Tensor, places: Tensor) -> Tensor:
    """`UsedWords.whole_table` on the device. It gathers, since XLA scatters several times more slowly."""
    count = rows.shape[0]
    return ops.where(ops.expand_dims(places < count, 1), ops.take(rows, ops.minimum(places, count - 1), axis=0), 0.0)
