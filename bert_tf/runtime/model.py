"""A task, its network and its tokenizer, on some devices: what training makes and serving uses."""

import contextlib
import copy
import dataclasses
import os
import random
from collections.abc import Iterator
from typing import Self

import numpy as np
import tensorflow as tf

from bert_tf import InputError, files, log
from bert_tf.checkpoints import model_folder
from bert_tf.checkpoints.checkpoint import Checkpoint, restore
from bert_tf.checkpoints.resolving import RUN_FILE
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.packing import Packer
from bert_tf.data.batching.sources import explained_errors
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.layers import initialize, named_weights, skip_initialization
from bert_tf.runtime.inference import Inference
from bert_tf.runtime.results import Results
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.network import Network, build, network_class
from bert_tf.tasks.registry import task_of


class Model(Runner):
    runtime, has_losses = "TensorFlow", True

    def __init__(self, task: Task, start: Checkpoint, devices: Devices, seed: int = 0, recompute: bool = False) -> None:
        """With the checkpoint's shape and tokenizer, and with random weights."""
        super().__init__(task, dataclasses.replace(start, read_weights=dict, optional_heads={}))  # without its weights
        self.devices = devices
        with devices.strategy.scope(), _seeded(seed), explained_errors():
            network = build(task, self.config, devices.policy, recompute)
        self._use(task, network)  # outside the scope, where `alone` would find all the workers' strategy

    def _use(self, task: Task, network: Network) -> None:
        self.task, self.network, self.variables = task, network, named_weights(network)
        self.inference = Inference(network, self.devices.alone().strategy, self.devices.xla)

    @classmethod
    def trained(cls, checkpoint: Checkpoint, devices: Devices, task: Task | None = None) -> Self:
        """Every weight comes from the checkpoint. The task is the one it was trained for, unless another is given."""
        with skip_initialization(_unwritten):
            model = cls(task or task_of(checkpoint), checkpoint, devices.alone())
        model.restore(checkpoint)
        return model

    @classmethod
    def to_train(cls, task: Task, start: Checkpoint, devices: Devices, seed: int, recompute: bool = False) -> Self:
        """At step 0, with those of the checkpoint's weights that suit the task, and random ones for the rest."""
        if not start.weights:
            return cls(task, start, devices, seed, recompute)
        with skip_initialization(_unwritten):
            model = cls(task, start, devices, seed, recompute)
        relabelled = start.with_labels(labels := task.settings().get("labels", ()))
        keeps_heads = task.keeps_heads(relabelled)
        for name in restore(model.variables, relabelled, True, keeps_heads):
            initialize(model.variables[name])
        kept, stored = int((start.label_places(labels) >= 0).sum()), len(start.settings.get("labels") or ())
        if keeps_heads and kept and not kept == stored == len(labels):
            log.info(
                f"The classifier keeps its weights for {kept} of its {stored} labels. "
                f"The data has {len(labels) - kept} new ones."
            )
        return model

    def with_task(self, task: Task) -> Self:
        other = copy.copy(self)
        network = network_class(task)(task, self.network.encoder)
        for head in {name.partition(".")[0] for name in named_weights(network)} - {"encoder"}:
            setattr(network, head, getattr(self.network, head))
        other._use(task, network)
        return other

    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results:
        examples.check_segments(self.config.type_vocab_size)
        batches = Packer(examples, self.devices.pack and self.network.allows_packing, self.task.max_seq_length)
        results = self.inference.run(batches, max(1, batch_size // examples.cost), label)
        self._check_finite(results.predictions)
        return results

    def weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def restore(self, checkpoint: Checkpoint, allow_new: bool = False) -> None:
        restore(self.variables, checkpoint, allow_new)
        self.step = checkpoint.settings.get("global_step", 0)

    def save(self, folder: files.PathLike) -> None:
        folder = os.path.expanduser(folder)
        names = files.list_folder(folder)
        if RUN_FILE in names or (model_folder.CONFIG in names and model_folder.SETTINGS not in names):
            raise InputError(f"{folder} holds a run, or a model that bert-tf did not write. Save to another folder.")
        stored = self.as_checkpoint()
        if broken := [name for name, value in stored.weights.items() if not np.isfinite(value).all()]:
            raise InputError(f"{broken[0]} is not finite at step {self.step}. Lower --learning_rate.")
        model_folder.write(folder, stored, self.task.standard_head, self.task.stored_files())

    def as_checkpoint(self) -> Checkpoint:
        settings = self.task.settings() | {"global_step": self.step}
        return dataclasses.replace(self._origin, settings=settings, read_weights=self.weights)


def _unwritten(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
    """Takes neither time nor memory."""
    with tf.device("CPU:0"):
        return tf.raw_ops.Empty(shape=shape, dtype=tf.as_dtype(dtype), init=False)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator, which the caller gets back as it was."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
