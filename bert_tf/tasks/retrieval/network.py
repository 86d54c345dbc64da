"""The contrastive loss with in-batch negatives: a softmax over a query's cosines, in which its match should win."""

from keras import ops

from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.embedding.network import EmbeddingNetwork
from bert_tf.tasks.retrieval.evaluator import SCALE


class RetrievalNetwork(EmbeddingNetwork):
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
        queries = SCALE * vectors[:, 0]
        match = ops.sum(queries * vectors[:, 1], 1, keepdims=True)  # [N, 1]
        others = ops.einsum("nd,mkd->nmk", queries, vectors[:, 1:])  # [N, N, K - 1]

        # Mask false negatives: the query itself, and any text that some row gives as its match.
        same_query = ops.cast(ops.equal(targets[:, None, 0], targets[None, :, 0]), "float32")  # [N, N]
        is_match = ops.cast(ops.equal(targets[:, 1, None, None], targets[None, :, 1:]), "float32")  # [N, N, K - 1]
        is_negative = ops.einsum("nl,lmk->nmk", same_query, is_match) < 0.5
        is_negative &= ops.not_equal(targets[:, 0, None, None], targets[None, :, 1:]) & (targets[None, :, 1:] > 0)

        logits = ops.reshape(ops.where(is_negative, others, -1e9), (ops.shape(match)[0], -1))
        losses = ops.logsumexp(ops.concatenate([match, logits], 1), 1) - match[:, 0]
        return losses * ops.cast(targets[:, 0] > 0, "float32")
