"""A softmax over the cosines of a query with every other text of the update, in which its match should win."""

from keras import ops

from bert_tf.modeling.layers import Seed, Tensor, Tensors
from bert_tf.tasks import layout
from bert_tf.tasks.embedding.network import EmbeddingNetwork
from bert_tf.tasks.retrieval.search import SCALE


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
        if "joint_losses" in batch:  # it is a part of the update, so `gradient_cache` has compared them
            pull = ops.sum(vectors * batch["vector_gradients"], (2, 3))
            return {self.task.name: batch["joint_losses"] + (pull - ops.stop_gradient(pull))}
        vectors, targets = (ops.reshape(own, (-1, *own.shape[2:])) for own in (vectors, targets))
        return {self.task.name: ops.reshape(self.joint_losses(vectors, targets), ops.shape(batch["example_ids"]))}

    def joint_losses(self, vectors: Tensor, targets: Tensor) -> Tensor:
        """[N], from all the update's vectors [N, K, D], of length 1, and targets [N, K]. Filler gets 0."""
        queries = SCALE * vectors[:, 0]
        match = ops.sum(queries * vectors[:, 1], 1, keepdims=True)  # [N, 1]
        others = ops.einsum("nd,mkd->nmk", queries, vectors[:, 1:])  # [N, N, K - 1]

        # No negative is the query itself, or a text that any row gives as a match for it.
        same_query = ops.cast(ops.equal(targets[:, None, 0], targets[None, :, 0]), "float32")  # [N, N]
        is_match = ops.cast(ops.equal(targets[:, 1, None, None], targets[None, :, 1:]), "float32")  # [N, N, K - 1]
        is_negative = ops.einsum("nl,lmk->nmk", same_query, is_match) < 0.5
        is_negative &= ops.not_equal(targets[:, 0, None, None], targets[None, :, 1:]) & (targets[None, :, 1:] > 0)

        logits = ops.reshape(ops.where(is_negative, others, -1e9), (ops.shape(match)[0], -1))
        losses = ops.logsumexp(ops.concatenate([match, logits], 1), 1) - match[:, 0]
        return losses * ops.cast(targets[:, 0] > 0, "float32")
