"""Runs a model over every example of a source, for evaluation and for prediction."""

import collections
from collections.abc import Iterator

import tensorflow as tf

from bert_tf.data.batching.sharding import count_micro_batches, shard
from bert_tf.data.batching.sources import BatchSource, explained_errors
from bert_tf.data.batching.tracing import for_any_size, traced_as_one
from bert_tf.modeling.layers import Tensors
from bert_tf.progress import Progress
from bert_tf.runtime.runner import Results, in_order
from bert_tf.tasks.network import Network


class Inference:
    """Keeps its traced function, so that a second run starts at once."""

    def __init__(self, network: Network, strategy: tf.distribute.Strategy | None = None, xla: bool = False) -> None:
        def run(batch: Tensors) -> tuple[Tensors, Tensors, Tensors, tf.Tensor]:
            is_plain = not (xla or tf.distribute.has_strategy() or tf.executing_eagerly())
            with traced_as_one(network.encoder.blocks if is_plain else ()):
                outputs = network.forward(batch)
            sums, counts = network.loss_sums(batch, outputs), network.loss_counts(batch)
            return network.predictions(batch, outputs), sums, counts, batch["example_ids"]

        self._strategy, self._static = strategy or tf.distribute.get_strategy(), xla
        self._on_replica = tf.function(run, jit_compile=True, autograph=False) if xla else run
        self._on_devices = for_any_size(self._on_replicas, free_axes=0 if xla else 2)

    def _on_replicas(self, shares: list[Tensors]) -> tuple:
        strategy = self._strategy
        batch = strategy.experimental_distribute_values_from_function(lambda c: shares[c.replica_id_in_sync_group])
        # In a lambda, or MirroredStrategy would compile all the replicas as one program on one device.
        return strategy.experimental_local_results(strategy.run(lambda share: self._on_replica(share), (batch,)))

    def _results(self, source: BatchSource, batch_size: int) -> Iterator[tuple]:
        replicas = self._strategy.num_replicas_in_sync
        split = shard(source, batch_size, replicas, 1, self._static)
        for batch in source.one_epoch(batch_size, self._static):
            if replicas == 1 and not self._static:
                yield from self._on_devices([batch])
                continue
            shards = split(batch)  # [replica, micro-batch, ...]
            for part in range(count_micro_batches({name: values[0] for name, values in shards.items()})):
                yield from self._on_devices([{name: v[r, part] for name, v in shards.items()} for r in range(replicas)])

    def run(self, source: BatchSource, batch_size: int, label: str = "predicting") -> Results:
        sums: dict[str, float] = collections.defaultdict(float)
        counts: dict[str, float] = collections.defaultdict(float)
        parts, ids, done = [], [], 0
        progress = Progress(label, source.size)
        with explained_errors(source):
            for predictions, batch_sums, batch_counts, example_ids in self._results(source, batch_size):
                real = example_ids.numpy() > 0  # [R, S]
                ids.append(example_ids.numpy()[real])
                parts.append({name: values.numpy()[real] for name, values in predictions.items()})
                for name in batch_sums:
                    sums[name] += float(batch_sums[name])
                    counts[name] += float(batch_counts[name])
                done += len(ids[-1])
                progress.update(done)

        losses = {name: sums[name] / counts[name] for name in sums if counts[name]}
        return Results(losses, in_order(parts, ids))
