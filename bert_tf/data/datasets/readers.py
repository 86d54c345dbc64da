"""The reader of each task's labelled data. The commands and the Python interface share them, and so cannot differ."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from bert_tf import InputError
from bert_tf.data.datasets import pairs, squad, tagged
from bert_tf.data.datasets.choices import ChoiceReader
from bert_tf.data.datasets.classifier_data import KINDS, PROBLEMS, ClassifierData
from bert_tf.data.datasets.inputs import with_any_labels
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import InputFile, Source
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Row


class Reader(Protocol):
    """Reads the files of one run, the training file first."""

    def read_file(self, source: Source, need_labels: bool) -> list[Row]: ...

    def task_settings(self) -> dict[str, Any]:
        """What the task should keep of how the training file was read."""

    def follow(self, task: Task) -> None:
        """In place of a training file: reads as this trained model needs."""


@dataclasses.dataclass
class _PlainReader:
    """One whose files do not depend on a model."""

    options: TableOptions
    read: Callable[[InputFile, bool], list[Row]]

    def read_file(self, source: Source, need_labels: bool) -> list[Row]:
        return with_any_labels(self.read, self.options.open(source, need_labels), need_labels)

    def task_settings(self) -> dict[str, Any]:
        return {}

    def follow(self, task: Task) -> None:
        pass


def reader_for(task_name: str, options: TableOptions, labels: Sequence[str] = ()) -> Reader:
    columns = options.columns
    if task_name == "multiple_choice":
        return _PlainReader(options, ChoiceReader(columns, options.label_format, ignored=options.ignore_labels))
    if task_name in ("tagging", "question_answering") and options.ignore_labels:
        raise InputError(f"ignore_labels leaves out rows by their one label, which {task_name} lacks. Drop it.")
    if task_name == "tagging":
        return _PlainReader(options, lambda source, need_tags: tagged.read(source, columns, need_tags=need_tags))
    if task_name == "question_answering":
        return _PlainReader(options, lambda source, _: squad.read_file(source))
    if task_name == "embedding":
        return _PlainReader(options, lambda source, _: pairs.read(source, options))
    problem = task_name if task_name in PROBLEMS else None
    return ClassifierData(dict.fromkeys(KINDS), None, None, None, None, columns, problem, None, options, tuple(labels))
