"""The loss of a student's vector: its squared distance from the teacher's, relative to the teacher's length."""

from keras import ops

from bert_tf.distillation.vectors.task import FIELD, VectorMatching
from bert_tf.modeling.config import BertConfig
from bert_tf.modeling.layers import Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.embedding.network import EmbeddingNetwork


class VectorMatchingNetwork(EmbeddingNetwork):
    task: VectorMatching

    def add_heads(self, config: BertConfig, dtype: str) -> None:
        super().add_heads(config, dtype)
        if self.task.freezes_words:
            self.encoder.embeddings.words.trainable = False

    def loss_weights(self, batch: Tensors) -> Tensors:
        return {self.task.name: layout.is_example(batch)} if FIELD in batch else {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """For vectors of length 1, this is 2 × (1 - cosine). For others, the student learns their lengths too."""
        errors, squares = (ops.sum(ops.square(x), -1) for x in (outputs["embedding"] - batch[FIELD], batch[FIELD]))
        return {self.task.name: errors / ops.where(squares > 0, squares, 1.0)}  # an empty slot's vector is 0
