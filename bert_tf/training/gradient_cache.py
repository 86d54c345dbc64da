"""Gradient caching (Gao et al. 2021): in-batch negatives across all of an update's replicas and micro-batches.

A first pass gathers every example's embeddings, and computes the contrastive loss and its gradient for each. Each
micro-batch then runs again, with the same dropout, and backpropagates those gradients through the encoder. Only sums
cross between replicas, and none inside XLA.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.data.batching.sharding import accumulate
from bert_tf.modeling.layers import Tensors


def fill(
    share: Tensors, network: Any, forward: Callable[..., Tensors], seed: Callable[[Any], tf.Tensor], size: int
) -> Tensors:
    """Adds each example's loss and embedding gradients to a replica's share of a batch of `size` examples."""
    context, is_one_part = tf.distribute.get_replica_context(), share["input_ids"].shape[0] == 1
    if not network.uses_in_batch_negatives or (is_one_part and context.num_replicas_in_sync == 1):
        return share
    indices = _indices(share["example_ids"] > 0, size)

    def embed(index: tf.Tensor | int) -> tf.Tensor:
        outputs = forward({name: values[index] for name, values in share.items()}, seed(index))
        return tf.math.unsorted_segment_sum(outputs["embedding"], indices[index], size + 1)

    local = embed(0) if is_one_part else accumulate(share, embed, embed(0), first=1)
    targets = tf.math.unsorted_segment_sum(tf.cast(share["targets"], tf.float32), indices, size + 1)
    vectors, targets = context.all_reduce(tf.distribute.ReduceOp.SUM, [local, targets])
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        losses = network.joint_losses(vectors, targets)
    gradients = tf.convert_to_tensor(tape.gradient(losses, vectors))
    return share | {"joint_losses": tf.gather(losses, indices), "vector_gradients": tf.gather(gradients, indices)}


def _indices(is_example: tf.Tensor, size: int) -> tf.Tensor:
    """Returns each slot's index in the whole batch, or `size` for an empty slot."""
    context, real = tf.distribute.get_replica_context(), tf.cast(is_example, tf.float32)
    replica = tf.one_hot(context.replica_id_in_sync_group, context.num_replicas_in_sync)
    counts = context.all_reduce(tf.distribute.ReduceOp.SUM, replica * tf.reduce_sum(real))
    first = tf.reduce_sum(replica * tf.cumsum(counts, exclusive=True))
    numbers = first + tf.reshape(tf.cumsum(tf.reshape(real, [-1]), exclusive=True), tf.shape(real))
    return tf.where(is_example, tf.cast(numbers, tf.int32), size)
