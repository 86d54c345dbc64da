"""Embeds all the texts of each training example, and hands them to a loss."""

from keras import ops

from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.embedding.network import EmbeddingNetwork
from bert_tf.tasks.retrieval import losses
from bert_tf.tasks.retrieval.task import Retrieval


class RetrievalNetwork(EmbeddingNetwork):
    task: Retrieval
    uses_in_batch_negatives = True

    def forward(self, batch: Tensors, seed: Seed = None) -> Tensors:
        if "targets" not in batch:
            return super().forward(batch, seed)
        starts = batch["text_starts"]
        vectors = super().forward(layout.branches_as_examples(batch, starts), seed)["embedding"]
        return {"embedding": ops.reshape(vectors, (*ops.shape(starts), vectors.shape[-1]))}  # [R, S, K, D]

    def loss_weights(self, batch: Tensors) -> Tensors:
        return {self.task.name: layout.is_example(batch)} if "targets" in batch else {}

    def loss_terms(self, batch: Tensors, outputs: Tensors) -> Tensors:
        vectors, targets = outputs["embedding"], batch["targets"]
        if "joint_losses" in batch:  # a micro-batch: `gradient_cache` has the losses, and `surrogate` adds the gradient
            surrogate = ops.sum(vectors * batch["vector_gradients"], (2, 3))
            return {self.task.name: batch["joint_losses"] + (surrogate - ops.stop_gradient(surrogate))}
        vectors, targets = (ops.reshape(array, (-1, *array.shape[2:])) for array in (vectors, targets))
        return {self.task.name: ops.reshape(self.joint_losses(vectors, targets), ops.shape(batch["example_ids"]))}

    def joint_losses(self, vectors: Tensor, targets: Tensor) -> Tensor:
        """Returns N losses, from a whole update's unit vectors [N, K, D] and targets [N, K]. Filler gets 0."""
        loss = losses.cosent if self.task.has_grades else losses.contrastive
        return losses.matryoshka(loss, vectors, targets) if self.task.matryoshka else loss(vectors, targets)
