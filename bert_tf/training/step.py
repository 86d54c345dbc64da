"""Joins a model's update to its batches and its learning rates, on whichever backend the devices belong to."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import InputError
from bert_tf.data.batching import sharding
from bert_tf.data.batching.sources import BatchSource, untuned
from bert_tf.distribute.tensorflow_devices import TensorFlowDevices
from bert_tf.modeling.layers import Tensors
from bert_tf.runtime.model import Model
from bert_tf.training.options import TrainingOptions
from bert_tf.training.schedule import Schedule
from bert_tf.training.tensorflow_update import TensorFlowUpdate
from bert_tf.training.update import Update


class Step:
    def __init__(self, model: Model, source: BatchSource, options: TrainingOptions) -> None:
        self._model, self._source, self._options = model, source, options
        self.schedule = Schedule.of(options, source.size)
        self.update, self._start_reading = _backend(model, source, options)
        self.optimizer = self.update.optimizer

    def run_to(self, stop: int) -> dict[str, float]:
        """Updates the model until its step is `stop`, or until an update diverges. Returns the summed losses."""
        rates = np.array([self.schedule(step) for step in range(self._model.step, stop)], np.float32)
        self._model.step, totals = self.update.run(self.batches, self._model.step, rates)
        return totals

    def time_trial(self, steps: int) -> float:
        """Returns the seconds that some updates take. Their rate is 0, so the weights stay as they are."""
        started = time.monotonic()
        self.update.run(self.batches, 0, np.zeros(steps, np.float32))
        return time.monotonic() - started

    def forget_trials(self) -> None:
        self.optimizer.reset()
        del self.batches

    def with_options(self, options: TrainingOptions) -> "Step":
        """Takes options with another schedule. Of those, only gradual unfreezing is compiled into the update."""
        if options.unfreeze_steps != self._options.unfreeze_steps:
            return Step(self._model, self._source, options)
        self.schedule = Schedule.of(options, self._source.size)
        return self

    @functools.cached_property
    def batches(self) -> Iterator[Tensors]:
        """The input pipeline. It is created lazily, so that it starts at a resumed model's step."""
        return self._start_reading(self.sharded)

    def sharded(self, part: slice, replicas: int) -> tf.data.Dataset:
        """Returns a host's `part` of each batch, as [replica, micro-batch, row, ...]."""
        options, size, static = self._options, self._options.train_batch_size, self._model.devices.xla
        if size < part.step:
            raise InputError(f"--train_batch_size={size} is too few for {part.step} workers. Raise it.")
        host_size = -(-size // part.step)  # rounded up
        split = sharding.shard(self._source, host_size, replicas, options.gradient_accumulation_steps, static)
        return self._source.shuffled(size, static, options.seed, self._model.step, part).map(split)


def _backend(
    model: Model, source: BatchSource, options: TrainingOptions
) -> tuple[Update, Callable[[sharding.Sharded], Iterator[Tensors]]]:
    """Returns the backend's update, and the function that starts to feed it."""
    devices: Any = model.devices if options.is_originals_line else model.devices.for_steps(model.config.hidden_size)
    if isinstance(devices, TensorFlowDevices):
        update = TensorFlowUpdate(model.network_on(devices), devices, options, source.word_ids())
        return update, functools.partial(sharding.distribute, devices)

    from bert_tf.training.jax_update import JaxUpdate, ahead_on_devices  # here, since JAX is optional

    def start_reading(sharded: sharding.Sharded) -> Iterator[Tensors]:
        workers, index = devices.cluster.workers, devices.cluster.index
        batches = sharded(slice(index, None, workers), devices.replicas // workers)
        return ahead_on_devices(untuned(batches.prefetch(2)).as_numpy_iterator(), devices)

    return JaxUpdate(model.network, devices, options), start_reading
