"""A task with its Keras network and tokenizer, on some devices. Training makes one, and serving uses it."""

import contextlib
import copy
import dataclasses
import json
import os
import random
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import model_card, model_folder
from bert_tf.checkpoints.checkpoint import Checkpoint, restore
from bert_tf.checkpoints.resolving import RUN_FILE
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.packing import Packer
from bert_tf.data.batching.sources import explained_errors
from bert_tf.distribute.devices import Devices
from bert_tf.modeling.layers import initialize, named_weights, skip_initialization
from bert_tf.runtime import inference
from bert_tf.runtime.runner import Results, Runner
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Examples
from bert_tf.tasks.network import Network, build, network_class
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.usage import usage_of
from bert_tf.text.vocabulary import summary


class Model(Runner):
    has_losses = True
    _is_as_stored = False  # whether the weights are those of `_origin`

    def __init__(self, task: Task, init: Checkpoint, devices: Devices, seed: int = 0, recompute: bool = False) -> None:
        """Takes the checkpoint's config and tokenizer, but makes random weights."""
        super().__init__(task, dataclasses.replace(init, read_weights=dict, optional_heads={}))
        self.devices, self.runtime, self._recompute = devices, devices.backend, recompute
        with devices.scope(), _seeded(seed), explained_errors(), devices.explained_errors():
            network = build(task, self.config, devices.policy, recompute)
        self._use(task, network)  # not in the scope, where `alone` would get the multi-worker strategy

    def _use(self, task: Task, network: Network) -> None:
        self.task, self.network, self.variables = task, network, named_weights(network)
        self.inference = inference.for_backend(network, self.devices.alone())

    @classmethod
    def trained(cls, checkpoint: Checkpoint, devices: Devices, task: Task | None = None) -> Self:
        """Loads every weight from the checkpoint. `task` defaults to the one that it was trained for."""
        with skip_initialization(devices.uninitialized):
            model = cls(task or task_of(checkpoint), checkpoint, devices.alone())
        model.restore(checkpoint)
        model._is_as_stored = True
        return model

    @classmethod
    def to_train(cls, task: Task, init: Checkpoint, devices: Devices, seed: int, recompute: bool = False) -> Self:
        """Returns a model at step 0, with the weights of `init` that suit the task and random ones for the rest."""
        if not init.weights:
            return cls(task, init, devices, seed, recompute)
        with skip_initialization(devices.uninitialized):
            model = cls(task, init, devices, seed, recompute)
        relabelled = init.with_labels(labels := task.settings().get("labels", ()))
        keeps_heads = task.keeps_heads(relabelled)
        for name in restore(model.variables, relabelled, True, keeps_heads):
            initialize(model.variables[name])
        kept, stored = int((init.label_places(labels) >= 0).sum()), len(init.settings.get("labels") or ())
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

    def network_on(self, devices: Devices) -> Network:
        """Returns a network that shares these weights, and computes in the precision of `devices`."""
        if devices.dtype == self.devices.dtype:
            return self.network
        with devices.scope(), skip_initialization(devices.uninitialized), _seeded(0):
            twin = build(self.task, self.config, devices.policy, self._recompute)
        for name, variable in named_weights(twin).items():
            variable._value = self.variables[name].value  # Keras has no public way to share a weight between layers
        return twin

    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results:
        examples.check_segments(self.config.type_vocab_size)
        pack = self.devices.pack and self.network.allows_packing
        batches = Packer(examples, pack, self.task.max_seq_length, round_width=not pack)
        results = self.inference.run(batches, max(1, batch_size // examples.memory_factor), label)
        self._check_finite(results.predictions)
        return results

    def weights(self) -> Weights:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def assign(self, weights: Weights) -> None:
        for name, value in weights.items():
            self.variables[name].assign(value)
        self._is_as_stored = False

    def restore(self, checkpoint: Checkpoint, allow_new: bool = False) -> None:
        restore(self.variables, checkpoint, allow_new)
        self.step, self._is_as_stored = checkpoint.settings.get("global_step", 0), False

    def save(self, folder: files.PathLike) -> None:
        folder = os.path.expanduser(folder)
        names = files.list_folder(folder)
        if RUN_FILE in names or (model_folder.CONFIG in names and model_folder.SETTINGS not in names):
            raise InputError(f"{folder} holds a run, or a model that bert-tf did not write. Save to another folder.")
        stored = self.as_checkpoint()
        if broken := [name for name, value in stored.weights.items() if not np.isfinite(value).all()]:
            raise InputError(f"{broken[0]} is not finite at step {self.step}. Lower --learning_rate.")
        model_folder.write(folder, stored, self.task.standard_head, self.task.stored_files(), usage_of(self.task))

    def as_checkpoint(self) -> Checkpoint:
        settings = self.task.settings() | {"global_step": self.step} | self.card_settings()
        return dataclasses.replace(self._origin, settings=settings, read_weights=self.weights)

    def card_settings(self) -> dict[str, Any]:
        """Returns what bert_tf.json stores for the model card: the base model, and the scores if they still hold."""
        scores = self._origin.settings.get(model_card.SCORES)
        facts = {
            model_card.BASE_MODEL: model_card.base_model(self._origin),
            model_card.SCORES: scores if scores and self._answers_as_stored() else None,
        }
        return {name: value for name, value in facts.items() if value}

    def _answers_as_stored(self) -> bool:
        stored, settings = self._origin.settings, json.loads(json.dumps(self.task.settings()))
        has_same_settings = all(stored.get(name, value) == value for name, value in settings.items())
        has_same_words = self.has_tokenizer and summary(self.tokenizer.vocabulary) == stored.get("vocabulary")
        return self._is_as_stored and has_same_settings and has_same_words


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds Python's generator, from which Keras's initializers draw their seeds, and restores it afterwards."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
