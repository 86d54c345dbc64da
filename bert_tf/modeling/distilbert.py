"""DistilBERT (Sanh et al. 2019): BERT's blocks, with no segment embeddings, and a ReLU in the pooler."""

from keras import ops

from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.encoder import Architecture, Pooler
from bert_tf.modeling.layers import LayerNorm, Part, Seed, Tensor, dropout


class WordsAndPositions(Part):
    def __init__(self, config: BertConfig, dtype: str | None = None) -> None:
        super().__init__(config, dtype)
        size = config.hidden_size
        self.words = self.matrix(config.vocab_size, size, autocast=False, name="words")
        self.positions = self.matrix(config.max_position_embeddings, size, autocast=False, name="positions")
        self.norm = LayerNorm(config, "float32")

    def call(self, input_ids: Tensor, segment_ids: Tensor | None, position_ids: Tensor | None, seed: Seed) -> Tensor:
        if position_ids is None:
            position_ids = ops.expand_dims(ops.arange(ops.shape(input_ids)[1]), 0)
        word = ops.take(self.words, ops.cast(input_ids, "int32"), axis=0)  # [B, T, H]
        position = ops.take(self.positions, ops.cast(position_ids, "int32"), axis=0)
        return dropout(ops.cast(self.norm(word + position), self.compute_dtype), self.config.hidden_dropout_prob, seed)


class ReluPooler(Pooler):
    def call(self, cls_state: Tensor) -> Tensor:
        return ops.relu(self.dense(cls_state))


ARCHITECTURE = Architecture(embeddings=WordsAndPositions, pooler=ReluPooler)
