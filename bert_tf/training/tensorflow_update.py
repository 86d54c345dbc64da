"""Runs updates on TensorFlow: a traced loop, in which a distribution strategy calls each replica."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.data.batching.sharding import next_shares
from bert_tf.data.batching.tracing import for_any_size
from bert_tf.distribute.tensorflow_devices import TensorFlowDevices
from bert_tf.modeling.layers import Tensors
from bert_tf.tasks.network import Network
from bert_tf.training import cpu_gradients
from bert_tf.training.optimizer import LayerTensors, update_layer
from bert_tf.training.options import TrainingOptions
from bert_tf.training.update import Update
from bert_tf.training.used_words import WORD_TABLE, UsedWords

_compiled = functools.partial(tf.function, jit_compile=True, autograph=False)


class TensorFlowUpdate(Update):
    devices: TensorFlowDevices

    def __init__(
        self, network: Network, devices: TensorFlowDevices, options: TrainingOptions, word_ids: np.ndarray | None = None
    ) -> None:
        """`word_ids` are those of the training data, if they are known."""
        # Under XLA a lookup's gradient is a whole table, and an accelerator updates that quickly.
        is_dense = devices.xla or network.predicts_words
        used_words = None if is_dense or word_ids is None else UsedWords(word_ids, network.config.vocab_size)
        super().__init__(network, devices, options, used_words)
        self.global_norm = tf.linalg.global_norm  # which does not store the squares
        if devices.xla:  # and not all of `on_replica`, since a mirrored strategy's sums cannot run within XLA
            self.forward, self.backward = _compiled(self.forward), _compiled(self.backward)  # type: ignore[method-assign]
        if devices.fuse_update:
            self.update_layer = fused_update_layer
        self._traced_loop = for_any_size(self.loop, free_axes=1)

    def run(self, batches: tf.data.Iterator, first_step: int, rates: np.ndarray) -> tuple[int, dict[str, float]]:
        done, totals = self._traced_loop(batches, tf.constant(first_step), tf.constant(rates))
        return first_step + int(done), {name: float(total) for name, total in totals.items()}

    def loop(self, batches: tf.data.Iterator, first_step: tf.Tensor, rates: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        strategy = self.devices.strategy

        def goes_on(done: tf.Tensor, totals: Tensors) -> tf.Tensor:
            return (done < tf.size(rates)) & (totals["diverged"] == 0)

        def body(done: tf.Tensor, totals: Tensors) -> tuple[tf.Tensor, Tensors]:
            report = strategy.run(self.on_replica, (next_shares(self.devices, batches), first_step + done, rates[done]))
            return done + 1, {name: totals[name] + strategy.reduce("SUM", report[name], None) for name in totals}

        zeros = {name: tf.constant(0.0) for name in self.report_names}
        return tf.while_loop(goes_on, body, (tf.constant(0), zeros), parallel_iterations=1)

    def replica_index(self) -> tf.Tensor:
        return tf.distribute.get_replica_context().replica_id_in_sync_group

    def sum_over_replicas(self, tensors: Any) -> Any:
        return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, tensors)

    def dropout_seed(self, step: tf.Tensor, micro_batch: tf.Tensor) -> tf.Tensor:
        seed = tf.stack([self.options.seed, step])
        for number in (self.replica_index(), micro_batch):
            seed = tf.random.fold_in(seed, tf.cast(number, tf.int32))
        return seed

    def accumulate(self, share: Tensors, function: Callable[[tf.Tensor], Any], total: Any, first: int = 0) -> Any:
        count = self.count_micro_batches(share)
        return tf.while_loop(
            lambda index, _: index < count,
            lambda index, total: (index + 1, tf.nest.map_structure(tf.add, total, function(index))),
            (first, total),
            parallel_iterations=1,  # or several micro-batches would be in memory at once
        )[1]

    def weight_gradients(self, objective: Callable[[], tuple[tf.Tensor, Tensors]]) -> tuple[list[tf.Tensor], Tensors]:
        weights = {name: variable.value for name, variable in self.optimizer.variables.items()}
        with contextlib.nullcontext() if self.devices.xla else cpu_gradients.in_use():
            with tf.GradientTape() as tape:
                value, losses = objective()
            gradients = tape.gradient(value, weights, unconnected_gradients="zero")
        if words := self.optimizer.used_words:
            looked_up = gradients[WORD_TABLE]
            assert isinstance(looked_up, tf.IndexedSlices), "A network that reads the whole table sets predicts_words."
            places = tf.gather(words.places, looked_up.indices)  # the sum raises an error for an unused word's place
            gradients[WORD_TABLE] = tf.math.unsorted_segment_sum(looked_up.values, places, len(words.ids))
        return [tf.convert_to_tensor(gradients[name]) for name in weights], losses  # a lookup's gradient is sparse

    def input_gradient(self, function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return [y, tf.convert_to_tensor(tape.gradient(y, x))]


_compiled_update_layer = _compiled(update_layer)


def fused_update_layer(tensors: LayerTensors, *arguments: Any, **keywords: Any) -> None:
    """Makes a few passes over memory, where `update_layer` makes a dozen.

    It takes a layer at a time: a call for each weight costs more than a small one's work, and one for the whole model
    would compile every block again.
    """
    local = [(_local(weight), gradient, list(map(_local, moments))) for weight, gradient, moments in tensors]
    _compiled_update_layer(local, *arguments, **keywords)


def _local(variable: keras.Variable) -> tf.Variable:
    """Returns this replica's copy, since a traced function keeps the first mirrored variable that it is given."""
    context = tf.distribute.get_replica_context()
    copies = context.strategy.experimental_local_results(variable.value)
    return copies[int(tf.get_static_value(context.replica_id_in_sync_group)) % len(copies)]
