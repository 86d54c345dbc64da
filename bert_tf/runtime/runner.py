"""What answers rows, whichever runtime holds its weights. Importing this loads none."""

import abc
from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.runtime.results import Results
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.text.base import BaseTokenizer


class Runner(abc.ABC):
    """A `Model` runs on TensorFlow, and an `OnnxModel` one on ONNX Runtime."""

    runtime: str
    has_losses: bool  # which are in the network, and not in an export
    lanes = 1  # how many batches a server should run at once

    def __init__(self, task: Task, origin: Checkpoint) -> None:
        self.task, self.config, self.step, self._origin = task, origin.require_config(), 0, origin

    @property
    def has_tokenizer(self) -> bool:
        return self._origin.tokenizer is not None

    @property
    def tokenizer(self) -> BaseTokenizer:
        return self._origin.require_tokenizer()

    @abc.abstractmethod
    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results: ...

    def _check_finite(self, outputs: Arrays) -> Arrays:
        """So that no answer is ever NaN, or a label that was chosen among NaNs."""
        if not all(np.isfinite(values).all() for values in outputs.values() if values.dtype.kind == "f"):
            raise InputError(
                f"{self._origin.name} computed NaN or infinity. Its weights are damaged, or overflow this precision. "
                "Copy the model again, or use float32."
            )
        return outputs

    def answers(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> list[Row]:
        """Each with its row's `id`, if that has one."""
        pairs = zip(rows, self.task.decode(examples, predictions, self.tokenizer), strict=True)
        return [({"id": row["id"]} if "id" in row else {}) | answer for row, answer in pairs]

    @abc.abstractmethod
    def with_task(self, task: Task) -> Self:
        """The same encoder, for a task that has no heads, or this model's own."""

    @abc.abstractmethod
    def as_checkpoint(self) -> Checkpoint: ...

    @abc.abstractmethod
    def save(self, folder: files.PathLike) -> None: ...
