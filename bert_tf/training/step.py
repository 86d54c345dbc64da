"""The compiled part of training: one update, and a short run of them.

Each loss is divided by its count over the whole update, and gradients are summed before they are clipped. So the
update is the same however its examples were split among replicas, micro-batches and rows.
"""

import functools

import tensorflow as tf

from bert_tf import InputError
from bert_tf.data.batching.sharding import accumulate, distribute, next_shares, shard
from bert_tf.data.batching.sources import BatchSource
from bert_tf.modeling.layers import Tensors
from bert_tf.runtime.model import Model
from bert_tf.training import gradient_cache
from bert_tf.training.optimizer import Optimizer, Schedule
from bert_tf.training.options import TrainingOptions


class Step:
    def __init__(self, model: Model, source: BatchSource, options: TrainingOptions) -> None:
        self._model, self._source, self._options = model, source, options
        devices, (total, warmup) = model.devices, options.steps(source.size)
        is_original = options.optimizer == "bert_adam"
        with devices.strategy.scope():
            self.optimizer = Optimizer(
                {name: variable.value for name, variable in model.variables.items() if variable.trainable},
                options.optimizer,
                Schedule(options.learning_rate, warmup, total, is_original, options.decay_proportion),
                options.weight_decay,
                scale_loss=devices.dtype == "float16",
                fuse=devices.fuse_update,
                layer_rate_decay=options.layer_rate_decay,
                unfreeze_steps=options.unfreeze_steps,
                weight_scales=model.network.weight_scales,
            )
        self._variables = list(self.optimizer.variables.values())
        compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
        self._gradients = compiled(self._backward) if devices.xla else self._backward
        self._forward = compiled(model.network.forward) if devices.xla else model.network.forward
        self._traced_run = tf.function(self._run, autograph=False)

    def run_to(self, stop: int) -> dict[str, float]:
        """Updates the model until its step is `stop`, or until an update diverges. Returns the summed losses."""
        step, totals = self._traced_run(self.batches, tf.constant(self._model.step), tf.constant(stop))
        self._model.step = int(step)
        return {name: float(total) for name, total in totals.items()}

    @functools.cached_property
    def batches(self) -> tf.data.Iterator:
        """The input pipeline. It is created lazily, so that it starts at a resumed model's step."""
        devices, options, size = self._model.devices, self._options, self._options.train_batch_size

        def sharded(part: slice, replicas: int) -> tf.data.Dataset:
            if size < part.step:
                raise InputError(f"--train_batch_size={size} is too few for {part.step} workers. Raise it.")
            host_size = -(-size // part.step)  # rounded up
            split = shard(self._source, host_size, replicas, options.gradient_accumulation_steps, devices.xla)
            return self._source.shuffled(size, devices.xla, options.seed, self._model.step, part).map(split)

        return distribute(devices, sharded)

    def _run(self, iterator: tf.data.Iterator, step: tf.Tensor, stop: tf.Tensor) -> tuple:
        strategy = self._model.devices.strategy

        def body(step: tf.Tensor, totals: Tensors) -> tuple[tf.Tensor, Tensors]:
            report = strategy.run(self.on_replica, (next_shares(self._model.devices, iterator), step))
            return step + 1, {
                name: total + strategy.reduce("SUM", report[name], None) for name, total in totals.items()
            }

        zeros = {name: tf.constant(0.0) for name in (*self._model.network.loss_names, "tokens", "diverged")}
        return tf.while_loop(
            lambda step, totals: (step < stop) & (totals["diverged"] == 0), body, (step, zeros), parallel_iterations=1
        )

    def on_replica(self, share: Tensors, step: tf.Tensor) -> Tensors:
        """Runs one update on this replica's share [micro-batch, row, ...], and returns its part of each loss."""
        context = tf.distribute.get_replica_context()
        counts = context.all_reduce(tf.distribute.ReduceOp.SUM, self._model.network.loss_counts(share))
        loss_scale = self.optimizer.loss_scale.read_value()
        seed = functools.partial(dropout_seed, self._options.seed, step, context.replica_id_in_sync_group)
        share = gradient_cache.fill(share, self._model.network, self._forward, seed, self._options.train_batch_size)

        def micro_batch(index: tf.Tensor | int) -> tuple[list[tf.Tensor], Tensors]:
            batch = {name: values[index] for name, values in share.items()}
            return self._gradients(batch, counts, loss_scale, seed(index))

        if share["input_ids"].shape[0] == 1:
            gradients, losses = micro_batch(0)
        else:
            zeros = [tf.zeros(variable.shape) for variable in self._variables], dict.fromkeys(counts, 0.0)
            gradients, losses = accumulate(share, micro_batch, zeros)

        healthy = self.optimizer.apply(gradients, step) & tf.math.is_finite(sum(losses.values()))
        tokens = tf.reduce_sum(share["input_mask"])
        return losses | {"tokens": tf.cast(tokens, tf.float32), "diverged": tf.cast(~healthy, tf.float32)}

    def _backward(
        self, batch: Tensors, counts: Tensors, loss_scale: tf.Tensor, seed: tf.Tensor
    ) -> tuple[list[tf.Tensor], Tensors]:
        network = self._model.network
        with tf.GradientTape() as tape:
            sums = network.loss_sums(batch, network.forward(batch, seed))
            losses = {name: tf.math.divide_no_nan(sums[name], counts[name]) for name in sums}
            objective = sum(losses.values()) * loss_scale
        gradients = tape.gradient(objective, self._variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients], losses  # a lookup's gradient is sparse


def dropout_seed(seed: int, step: tf.Tensor, replica: tf.Tensor, micro_batch: tf.Tensor | int) -> tf.Tensor:
    folded = tf.stack([seed, step])
    for number in (replica, micro_batch):
        folded = tf.random.fold_in(folded, tf.cast(number, tf.int32))
    return folded
