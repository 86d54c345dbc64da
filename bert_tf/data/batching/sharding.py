"""Deals a batch's rows to replicas and micro-batches, round robin."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.data.batching.sources import BatchSource, untuned
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.layers import Tensors


def shard(source: BatchSource, batch_size: int, replicas: int, parts: int, static: bool) -> Callable[..., Tensors]:
    """Returns a function that pads a batch [R, ...] with empty rows and splits it: [replica, micro-batch, row, ...].

    Dynamic shapes give `parts` micro-batches, as small as the batch allows. Static shapes give micro-batches of
    one size, and as many as the worst batch could need. `accumulate` skips the empty ones.
    """
    static_rows = math.ceil(source.typical_rows(batch_size) / (replicas * parts))
    if static:
        parts = math.ceil(batch_size / (replicas * static_rows))

    def split(values: tf.Tensor) -> tf.Tensor:
        have, rank = tf.shape(values)[0], len(values.shape)
        rows = static_rows if static else -(-have // (replicas * parts))
        values = tf.pad(values, [[0, parts * rows * replicas - have]] + [[0, 0]] * (rank - 1))
        rest = [tf.shape(values)[axis] if size is None else size for axis, size in enumerate(values.shape)][1:]
        return tf.transpose(tf.reshape(values, [parts, rows, replicas, *rest]), [2, 0, 1, *range(3, rank + 2)])

    return lambda batch: {name: split(values) for name, values in batch.items()}


def count_micro_batches(share: Tensors) -> tf.Tensor:
    """Returns how many of a replica's micro-batches hold an example. The empty ones come last."""
    return tf.reduce_sum(tf.sign(tf.reduce_max(share["example_ids"], axis=[1, 2])))


def accumulate(share: Tensors, function: Callable[[tf.Tensor], Any], total: Any, first: int = 0) -> Any:
    """Adds `function(index)` to `total` for each micro-batch of a replica's share that is not empty, from `first`."""
    count = count_micro_batches(share)
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, total: (index + 1, tf.nest.map_structure(tf.add, total, function(index))),
        (first, total),
        parallel_iterations=1,  # or several micro-batches would be in memory at once
    )[1]


def distribute(devices: Devices, sharded: Callable[[slice, int], tf.data.Dataset]) -> tf.data.Iterator:
    """Returns the iterator for `next_shares`. `sharded(part, replicas)` gives a host's batches as [replica, ...].

    Each host takes every nth example of a batch, so an update does not depend on the number of hosts.
    """

    @tf.autograph.experimental.do_not_convert  # converting is slow, and no pipeline branches on a tensor
    def shares(context: tf.distribute.InputContext) -> tf.data.Dataset:
        hosts = context.num_input_pipelines
        local = context.num_replicas_in_sync // hosts
        return untuned(sharded(slice(context.input_pipeline_id, None, hosts), local).unbatch().prefetch(2 * local))

    if devices.kind == "TPU":  # only the strategy can start a pipeline on each host of a pod
        return iter(devices.strategy.distribute_datasets_from_function(shares))
    # The strategy would add a queue for each replica, whose autotuner no option turns off; see `untuned`.
    return iter(shares(tf.distribute.InputContext(devices.cluster.workers, devices.cluster.index, devices.replicas)))


def next_shares(devices: Devices, iterator: tf.data.Iterator) -> Tensors:
    """Returns each local replica's share of the next batch, for `strategy.run`."""
    if devices.kind == "TPU":
        return next(iterator)
    return devices.strategy.experimental_distribute_values_from_function(lambda _: next(iterator))
