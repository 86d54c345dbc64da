"""Lets a loss compare all the examples of an update, however they are split among replicas and micro-batches.

A first pass gathers every example's vectors, and works out the losses and their gradients by those vectors. Each part
of the update then runs again, with the same dropout, and takes its own vectors' gradients back through the encoder
(Gao et al. 2021). Only sums cross between replicas, and none within a compiled part.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.data.batching.sharding import count_micro_batches
from bert_tf.modeling.layers import Tensors


def completed(
    share: Tensors, network: Any, forward: Callable[..., Tensors], seed: Callable[[Any], tf.Tensor], size: int
) -> Tensors:
    """A replica's share [micro-batch, row, slot, ...] of `size` examples, with what its losses need of the others."""
    context, is_one_part = tf.distribute.get_replica_context(), share["input_ids"].shape[0] == 1
    if not network.uses_in_batch_negatives or (is_one_part and context.num_replicas_in_sync == 1):
        return share
    places = _places(share["example_ids"] > 0, size)

    def in_place(index: tf.Tensor | int) -> tf.Tensor:
        outputs = forward({name: values[index] for name, values in share.items()}, seed(index))
        return tf.math.unsorted_segment_sum(outputs["embedding"], places[index], size + 1)

    own = in_place(0)
    if not is_one_part:
        count = count_micro_batches(share)
        own = tf.while_loop(
            lambda index, _: index < count,
            lambda index, total: (index + 1, total + in_place(index)),
            (1, own),
            parallel_iterations=1,
        )[1]
    targets = tf.math.unsorted_segment_sum(tf.cast(share["targets"], tf.float32), places, size + 1)
    vectors, targets = context.all_reduce(tf.distribute.ReduceOp.SUM, [own, targets])
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        losses = network.joint_losses(vectors, targets)
    gradients = tf.convert_to_tensor(tape.gradient(losses, vectors))
    return share | {"joint_losses": tf.gather(losses, places), "vector_gradients": tf.gather(gradients, places)}


def _places(is_example: tf.Tensor, size: int) -> tf.Tensor:
    """Each slot's number in the whole update. Empty ones share the number `size`."""
    context, real = tf.distribute.get_replica_context(), tf.cast(is_example, tf.float32)
    replica = tf.one_hot(context.replica_id_in_sync_group, context.num_replicas_in_sync)
    counts = context.all_reduce(tf.distribute.ReduceOp.SUM, replica * tf.reduce_sum(real))
    first = tf.reduce_sum(replica * tf.cumsum(counts, exclusive=True))
    numbers = first + tf.reshape(tf.cumsum(tf.reshape(real, [-1]), exclusive=True), tf.shape(real))
    return tf.where(is_example, tf.cast(numbers, tf.int32), size)
