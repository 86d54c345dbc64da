"""Single-label and multi-label classification of a text or a pair."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, log
from bert_tf.tasks import metrics
from bert_tf.tasks.classification.classes import ClassTask, label_text, sort_labels
from bert_tf.tasks.classification.evaluator import ClassEvaluator, MultiLabelEvaluator
from bert_tf.tasks.classification.regression import Regression, are_binary_pairs, is_reranker
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup

_YES = ("1", "label_1", "true", "yes", "relevant", "是", "相关")
_IMBALANCED = 0.6  # the commonest class's share of the rows from which --auto picks the best step by macro F1. A guess


class _TextClassifier(ClassTask, WholeTextTask):
    @property
    def outputs(self) -> tuple[str, ...]:
        return self.labels

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        yes = [label for label in self.labels if label.casefold() in _YES]
        can_tell = self.pairs is not False and len(self.labels) == 2 and len(yes) == 1
        return (lambda answer: answer["scores"][yes[0]]) if can_tell else None


class Classification(_TextClassifier):
    name = "classification"
    network_class = "bert_tf.tasks.classification.network:ClassificationNetwork"
    reader_class = "bert_tf.data.datasets.classifier_data:ClassificationReader"
    problem_type = "single_label_classification"
    link = "softmax"

    @property
    def evaluator(self) -> Evaluator:
        return ClassEvaluator(self, self.windows)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """Pairs labelled 0 and 1 go on training a cross-encoder's single score, which makes the task a regression."""
        wants_classes = any(setup.settings.get(name) for name in ("labels", "class_weights", "layers", "mix_layers"))
        if (
            wants_classes
            or setup.resumed_as(cls.name)
            or not (are_binary_pairs(setup.rows) and is_reranker(setup.checkpoint))
        ):
            return super().for_training(setup)
        log.info(
            f"{setup.checkpoint.name} gives one score for a pair, so the labels 0 and 1 go on training that head, with "
            "binary cross-entropy. For a new head with two classes, give --labels=0,1."
        )
        settings = {name: value for name, value in setup.settings.items() if name not in ("labels", "class_weights")}
        return Regression.for_training(dataclasses.replace(setup, settings=settings))

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """With imbalanced classes, accuracy may be highest while the model still gives only the commonest one."""
        is_imbalanced = np.bincount(self.targets(setup.rows)).max() >= _IMBALANCED * len(setup.rows)
        return super().auto_settings(setup) | ({"best_metric": "eval_macro_f1"} if is_imbalanced else {})


class MultiLabel(_TextClassifier):
    """Each label is a separate yes or no. A class weight multiplies the loss on the rows that have that label.

    A row's label is a list of names, or soft targets: a mapping from names to probabilities.
    """

    name = "multi_label"
    network_class = "bert_tf.tasks.classification.network:MultiLabelNetwork"
    reader_class = "bert_tf.data.datasets.classifier_data:MultiLabelReader"
    problem_type = "multi_label_classification"
    link = "sigmoid"
    label_fields = ("label", "labels")

    @property
    def evaluator(self) -> Evaluator:
        return MultiLabelEvaluator(self, self.windows)

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """With soft targets, a name is a label even if its probability never reaches 0.5."""
        labels_unset = not setup.settings.get("labels") and not setup.resumed_as(cls.name)
        if labels_unset and any(map(_soft_targets, setup.rows)):
            by_row = (_soft_targets(row) or cls._labels_of(row, number) for number, row in enumerate(setup.rows, 1))
            setup = setup.with_settings(labels=sort_labels({str(name).strip() for names in by_row for name in names}))
        return super().for_training(setup)

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        """F1 rounds soft targets, so with those the loss picks the best step."""
        are_soft = any(0 < target < 1 for row in setup.rows for target in _soft_targets(row).values())
        return super().auto_settings(setup) | ({"best_metric": "eval_loss"} if are_soft else {})

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        labels = row.get("label", row.get("labels"))
        if isinstance(labels, Mapping):
            if not all(isinstance(share, int | float | np.number) and 0 <= share <= 1 for share in labels.values()):
                raise InputError(f"Row {number} has the label {labels!r:.100}. Give each name a share from 0 to 1.")
            labels = [name for name, share in labels.items() if share >= 0.5]
        if not isinstance(labels, list | tuple | set | np.ndarray):
            raise InputError(f"Row {number} has the label {labels!r}, but a multi-label row needs a list of names.")
        names = [label_text(label, number) for label in labels]
        if len(set(names)) < len(names) and set(names) <= {"0", "1", "0.0", "1.0"}:
            raise InputError(f"Row {number} has the labels {names}. Name the labels that apply, in place of 0s and 1s.")
        return list(dict.fromkeys(names))

    @staticmethod
    def _balanced_weight(count: int, rows: int, classes: int) -> float:
        return max(1, rows - count) / count

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.zeros((len(rows), len(self.labels)), np.float32)
        for target, indices in zip(targets, self._indices(rows), strict=True):
            target[indices] = 1
        names = list({name: None for row in rows for name in _soft_targets(row)})
        places = dict(zip(names, self._indices([{"label": [name]} for name in names]), strict=True))
        for target, row in zip(targets, rows, strict=True):
            for name, probability in _soft_targets(row).items():
                target[places[name]] = probability
        return targets

    def answers(self, logits: np.ndarray) -> list[Row]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in metrics.sigmoid(logits).tolist())
        return [{"labels": [label for label, score in row.items() if score > 0.5], "scores": row} for row in rows]


def _soft_targets(row: Row) -> Mapping[str, float]:
    return label if isinstance(label := row.get("label", row.get("labels")), Mapping) else {}
