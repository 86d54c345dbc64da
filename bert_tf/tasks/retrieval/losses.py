"""The losses that train embeddings. Each compares an example with all the others of its update.

Each takes unit vectors [N, K, D] and the targets [N, K] that task.py describes, and returns N losses. Filler gets 0.
"""

from collections.abc import Callable

from keras import ops

from bert_tf.modeling.layers import Tensor
from bert_tf.tasks.embedding.network import normalized
from bert_tf.tasks.retrieval.search import SCALE

Loss = Callable[[Tensor, Tensor], Tensor]

_MATRYOSHKA_HALVINGS = 2  # so the shortest prefix is a quarter of the vector
_NEVER = -1e9  # a logit that takes no part in a softmax


def contrastive(vectors: Tensor, targets: Tensor) -> Tensor:
    """InfoNCE with in-batch negatives: a softmax over a query's cosines, in which its match should win."""
    queries = SCALE * vectors[:, 0]
    match = ops.sum(queries * vectors[:, 1], 1, keepdims=True)  # [N, 1]
    others = ops.einsum("nd,mkd->nmk", queries, vectors[:, 1:])  # [N, N, K - 1]

    # Mask false negatives: the query itself, and any text that some row gives as its match.
    same_query = ops.cast(ops.equal(targets[:, None, 0], targets[None, :, 0]), "float32")  # [N, N]
    is_match = ops.cast(ops.equal(targets[:, 1, None, None], targets[None, :, 1:]), "float32")  # [N, N, K - 1]
    is_negative = ops.einsum("nl,lmk->nmk", same_query, is_match) < 0.5
    is_negative &= ops.not_equal(targets[:, 0, None, None], targets[None, :, 1:]) & (targets[None, :, 1:] > 0)

    logits = ops.reshape(ops.where(is_negative, others, _NEVER), (ops.shape(match)[0], -1))
    losses = ops.logsumexp(ops.concatenate([match, logits], 1), 1) - match[:, 0]
    return losses * ops.cast(targets[:, 0] > 0, "float32")


def cosent(vectors: Tensor, targets: Tensor) -> Tensor:
    """CoSENT (Su 2022): of any two pairs, the one with the higher grade should have the higher cosine.

    It is one loss for the whole update, so every example gets that, and their mean is the same.
    """
    scores, ranks = SCALE * ops.sum(vectors[:, 0] * vectors[:, 1], 1), targets[:, 0]
    is_lower = (ranks[:, None] < ranks[None, :]) & (ranks[:, None] > 0)  # [N, N]
    excesses = ops.reshape(ops.where(is_lower, scores[:, None] - scores[None, :], _NEVER), (-1,))
    return ops.logsumexp(ops.concatenate([ops.zeros((1,)), excesses]), 0) * ops.cast(ranks > 0, "float32")


def matryoshka(loss: Loss, vectors: Tensor, targets: Tensor) -> Tensor:
    """Averages a loss over the vectors and their prefixes, so that those work alone too (Kusupati et al. 2022)."""
    sizes = [max(1, vectors.shape[-1] >> halvings) for halvings in range(_MATRYOSHKA_HALVINGS + 1)]
    return sum(loss(normalized(vectors[..., :size]), targets) for size in sizes) / len(sizes)
