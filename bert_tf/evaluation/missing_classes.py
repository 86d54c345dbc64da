"""Scores a classifier on rows of classes that only another model has. It gets those rows wrong."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf import InputError, files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.runtime.runner import Results, Runner
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Examples, Row, UnknownLabelsError
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.labels import find_label

_NEVER = -1e4  # a logit whose probability is 0, and which stays finite in a sum


def task_with_classes_of(other: Task, task: SupervisedTask, rows: Sequence[Row]) -> SupervisedTask:
    """Appends the classes of `other` that the rows need. A label that neither task has is still an error."""
    try:
        task.labels_in(rows)
    except UnknownLabelsError:
        own = _labels(task)
        offered = [label for label in _labels(other) if not find_label(label, own)]
        used = set().union(*task.replace(labels=(*own, *offered)).labels_in(rows))
        if used.isdisjoint(own):
            raise InputError(
                f"No row has any of its labels, {list(own[:20])}. Name a model that was trained for these classes. If "
                "it does not name its labels, give them in --labels."
            ) from None
        return task.replace(labels=(*own, *(label for label in offered if label in used)))
    return task


def scored_as(task: Task, model: Runner) -> Runner:
    """Returns a model that gives a logit for each class of `task`, which is from `task_with_classes_of`."""
    return model if _labels(task) == _labels(model.task) else _WithMoreClasses(task, model)


def _labels(task: Task) -> tuple[str, ...]:
    return tuple(task.settings().get("labels", ()))


class _WithMoreClasses(Runner):
    has_losses = False  # the loss on a class that the model lacks is infinite

    def __init__(self, task: Task, model: Runner) -> None:
        super().__init__(task, model.as_checkpoint())
        self._model, self.runtime, self.step = model, model.runtime, model.step

    def run(self, examples: Examples, batch_size: int, label: str = "predicting") -> Results:
        fields = {name: values for name, values in examples.fields.items() if name != "targets"}
        predictions = self._model.run(dataclasses.replace(examples, fields=fields), batch_size, label).predictions
        added = len(_labels(self.task)) - predictions["logits"].shape[1]
        logits = np.pad(predictions["logits"], ((0, 0), (0, added)), constant_values=_NEVER)
        return Results({}, predictions | {"logits": logits})

    def with_task(self, task: Task) -> Self:
        return type(self)(task, self._model)

    def as_checkpoint(self) -> Checkpoint:
        return self._model.as_checkpoint()

    def save(self, folder: files.PathLike) -> None:
        self._model.save(folder)
