"""A task, its network and its tokenizer, on some devices: what training makes and serving uses."""

import contextlib
import os
import random
from collections.abc import Iterator
from typing import Self

import numpy as np

from bert_tf import files
from bert_tf.batching.inference import Inference, Results, explained_errors
from bert_tf.batching.packing import Packer
from bert_tf.checkpoints import model_folder
from bert_tf.checkpoints.checkpoint import Checkpoint, explained_faults, restore
from bert_tf.checkpoints.resolving import RUN_FILE
from bert_tf.devices import Devices
from bert_tf.errors import InputError
from bert_tf.modeling.layers import named_weights
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.registry import stored_task
from bert_tf.text.base import BaseTokenizer


class Model:
    def __init__(self, task: Task, start: Checkpoint, devices: Devices, seed: int = 0, recompute: bool = False) -> None:
        """With the checkpoint's shape and tokenizer, and with random weights until `restore`."""
        assert start.config is not None
        self.task, self.devices, self.config = task, devices, start.config
        self._origin = Checkpoint(start.name, start.config, start.tokenizer)  # without its copy of the weights
        self.step = 0
        with devices.strategy.scope(), _seeded(seed), explained_errors():
            self.network = task.build(start.config, devices.policy, recompute)
        self.variables = named_weights(self.network)
        self.inference = Inference(task, self.network, devices.alone().strategy, devices.xla)

    @classmethod
    def trained(cls, checkpoint: Checkpoint, devices: Devices, task: Task | None = None) -> Self:
        """Every weight comes from the checkpoint. The task is the one it was trained for, unless another is given."""
        model = cls(task or task_of(checkpoint), checkpoint, devices.alone())
        model.restore(checkpoint)
        return model

    @property
    def tokenizer(self) -> BaseTokenizer:
        return self._origin.require_tokenizer()

    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results:
        examples.check_segments(self.config.type_vocab_size)
        return self.inference.run(Packer(examples, self.devices.pack), batch_size, label)

    def restore(self, checkpoint: Checkpoint, allow_new: bool = False, with_heads: bool = True) -> None:
        restore(self.variables, checkpoint, allow_new, with_heads)
        self.step = checkpoint.settings.get("global_step", 0)

    def save(self, folder: files.PathLike) -> None:
        folder = os.path.expanduser(folder)
        names = files.list_folder(folder)
        if RUN_FILE in names or (model_folder.CONFIG in names and model_folder.SETTINGS not in names):
            raise InputError(f"{folder} holds a run, or a model that bert-tf did not write. Save to another folder.")
        weights = {name: variable.numpy() for name, variable in self.variables.items()}
        if broken := [name for name, value in weights.items() if not np.isfinite(value).all()]:
            raise InputError(f"{broken[0]} is not finite at step {self.step}. Lower --learning_rate.")
        settings = self.task.settings() | {"global_step": self.step}
        # transformers would read a left-to-right model's answer at [CLS], which has seen nothing.
        misread = self.config.context != "bidirectional" and self.task.uses_pooler
        opens = self.task.opens_in_transformers and not misread
        theirs = self.task.transformers_config() if opens else model_folder.ENCODER_ALONE
        model_folder.write(folder, self.config, weights, self._origin.tokenizer, settings, theirs)


def task_of(checkpoint: Checkpoint) -> Task:
    assert checkpoint.config is not None
    with explained_faults(checkpoint.name):
        return stored_task(checkpoint.settings, checkpoint.weights, checkpoint.config.max_position_embeddings)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator, which the caller gets back as it was."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
