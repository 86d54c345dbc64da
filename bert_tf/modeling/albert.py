"""ALBERT (Lan et al. 2020): factorized embeddings, and blocks that share their weights."""

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Block, Embeddings
from bert_tf.modeling.layers import Dense, Part, Seed, Tensor


class FactorizedEmbeddings(Embeddings):
    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype, config.word_size)
        self.widen = Dense(config, config.word_size, config.hidden_size, dtype)

    def call(self, input_ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, seed: Seed) -> Tensor:
        return self.widen(super().call(input_ids, segment_ids, position_ids, seed))


def shared_blocks(config: BertConfig, dtype: str | None) -> list[Part]:
    return [Block(config, dtype)] * config.num_hidden_layers
