"""One class for a text or a pair, or any number of classes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.errors import InputError
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings
from bert_tf.tasks.classification import one_class
from bert_tf.tasks.classification.labels import (
    checked_against_model,
    class_settings,
    class_weights_option,
    indices,
    label_text,
    labels_option,
    labels_or_numbers,
)
from bert_tf.tasks.classification.whole_text import WholeTextTask, stored_outputs
from bert_tf.tasks.examples import Arrays, Examples, Row


@dataclasses.dataclass(frozen=True, kw_only=True)
class _LabelledText(WholeTextTask):
    labels: tuple[str, ...] = labels_option()
    class_weights: tuple[float, ...] | None = class_weights_option()

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.labels

    def evaluation_settings(self, given: Settings, dev: Sequence[Row], stored: Settings) -> Settings:
        return checked_against_model(self.labels, given, stored)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(_LabelledText):
    name = "classification"
    network_class = "bert_tf.tasks.classification.network:ClassificationNetwork"
    problem_type = "single_label_classification"
    main_metric = "eval_accuracy"

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        return super().from_rows(rows, **one_class.settings_from(rows, settings))

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        """Where a model does not name its problem, several outputs are classes, and one is a regression's."""
        if stored_outputs(stored, weights) < 2 or (stored.get("problem_type") or cls.problem_type) != cls.problem_type:
            return None
        return cls(labels=labels_or_numbers(stored, weights), max_seq_length=max_length)

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        return one_class.targets(rows, self.labels)

    def answers(self, logits: np.ndarray) -> list[Row]:
        return one_class.answers(logits, self.labels)

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        confusion = one_class.confusion(examples, readout)
        counts = metrics.class_counts(confusion)
        macro_f1 = metrics.macro_f1(*counts)
        return {
            "accuracy": float(confusion.trace() / len(examples)),
            # With two classes it is the second's, as GLUE scores MRPC and QQP.
            "f1": float(metrics.precision_recall_f1(*counts)[2][1]) if len(self.labels) == 2 else macro_f1,
            "macro_f1": macro_f1,
            "matthews": metrics.matthews(confusion),
        }

    def reports(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> Mapping[str, str | bytes]:
        return one_class.reports(one_class.confusion(examples, readout), self.labels)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiLabel(_LabelledText):
    """Each label is its own yes or no. A class weight multiplies the loss where that label is a true one."""

    name = "multi_label"
    network_class = "bert_tf.tasks.classification.network:MultiLabelNetwork"
    problem_type = "multi_label_classification"
    main_metric = "eval_f1"

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        classes = class_settings(_label_lists(rows), settings, lambda count, _: max(1, len(rows) - count) / count)
        return super().from_rows(rows, **settings | classes)

    @classmethod
    def recognize(cls, stored: Settings, weights: Arrays, max_length: int) -> Self | None:
        if not stored_outputs(stored, weights) or stored.get("problem_type") != cls.problem_type:
            return None
        return cls(labels=labels_or_numbers(stored, weights), max_seq_length=max_length)

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.zeros((len(rows), len(self.labels)), np.float32)
        for target, own in zip(targets, indices(_label_lists(rows), self.labels), strict=True):
            target[own] = 1
        return targets

    def answers(self, logits: np.ndarray) -> list[Row]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in np.exp(-np.logaddexp(0, -logits)).tolist())
        return [{"labels": [label for label, score in row.items() if score > 0.5], "scores": row} for row in rows]

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        counts = _label_counts(examples, readout)
        return {
            "accuracy": float(((examples.fields["targets"] > 0) == (readout["logits"] > 0)).all(1).mean()),
            "f1": float(metrics.precision_recall_f1(*(count.sum() for count in counts))[2]),
            "macro_f1": metrics.macro_f1(*counts),
        }

    def reports(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> Mapping[str, str | bytes]:
        return {"class_report.txt": metrics.report(self.labels, *_label_counts(examples, readout))}


def _label_lists(rows: Sequence[Row]) -> list[list[str]]:
    lists = []
    for number, row in enumerate(rows, 1):
        labels = row.get("label", row.get("labels"))
        if not isinstance(labels, list | tuple | set | np.ndarray):
            raise InputError(f"Row {number} has the label {labels!r}, but a multi-label row needs a list of names.")
        names = [label_text(label, number) for label in labels]
        if len(set(names)) < len(names) and set(names) <= {"0", "1", "0.0", "1.0"}:
            raise InputError(f"Row {number} has the labels {names}. Name the labels that apply, in place of 0s and 1s.")
        lists.append(list(dict.fromkeys(names)))
    return lists


def _label_counts(examples: Examples, readout: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `metrics.class_counts`."""
    true, predicted = examples.fields["targets"] > 0, readout["logits"] > 0
    return (true & predicted).sum(0), predicted.sum(0), true.sum(0)
