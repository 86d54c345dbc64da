"""MPNet (Song et al. 2020): BERT without segments, whose attention also has a learned bias for each distance."""

import numpy as np
from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.distilbert import WordsAndPositions
from bert_tf.modeling.encoder import Architecture, Block, SelfAttention, attention
from bert_tf.modeling.layers import Part, Seed, Tensor, gather_positions

# The least distance in each bucket. As in T5, from 8 on they are 8 × 16^(n/8), rounded up; 16 more are for the right.
_NEAREST = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)
_OFFSETS = np.arange(-_NEAREST[-1], _NEAREST[-1] + 1)  # from the query to the key
_BUCKETS = (np.searchsorted(_NEAREST, abs(_OFFSETS), "right") - 1 + len(_NEAREST) * (_OFFSETS > 0)).astype("int32")


class DistanceBias(Part):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, "float32")
        self.table = self.matrix(2 * len(_NEAREST), config.num_attention_heads, name="table")

    def call(self, places: Tensor) -> Tensor:
        """[T] -> [N, T, T]. Packed examples are contiguous, so distances in the row are right for each."""
        offsets = ops.maximum(ops.minimum(places - ops.expand_dims(places, 1), _NEAREST[-1]), -_NEAREST[-1])
        by_offset = ops.take(self.table, _BUCKETS, axis=0)
        return ops.transpose(ops.take(by_offset, offsets + _NEAREST[-1], axis=0), (2, 0, 1))


class RelativeAttention(SelfAttention):
    distances: DistanceBias

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, seed: Seed) -> Tensor:
        # Looked up in each block: gradient checkpointing passes no gradient to a bias made outside the block.
        bias = ops.expand_dims(bias, 1) + self.distances(ops.arange(ops.shape(key)[1], dtype="int32"))
        return attention(query, key, value, bias, self.config.attention_probs_dropout_prob, seed)


class RelativeBlock(Block):
    def new_attention(self, dtype: str | None) -> Part:
        return RelativeAttention(self.config, dtype)

    def call(self, x: Tensor, bias: Tensor, positions: Tensor | None = None, seed: Seed = None) -> Tensor:
        x = super().call(x, bias, None, seed)  # all queries, since the bias covers the whole row
        return x if positions is None else gather_positions(x, positions)


def new_blocks(config: BertConfig, dtype: str | None) -> list[Part]:
    distances = DistanceBias(config)  # shared
    blocks: list[Part] = [RelativeBlock(config, dtype) for _ in range(config.num_hidden_layers)]
    for block in blocks:
        block.attention.distances = distances
    return blocks


ARCHITECTURE = Architecture(embeddings=WordsAndPositions, blocks=new_blocks)
