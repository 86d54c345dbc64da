"""One class for a text or a pair, or any number of classes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.tasks import metrics
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.classification.classes import ClassTask, label_text, sort_labels
from bert_tf.tasks.classification.regression import Regression, are_binary_pairs, is_reranker
from bert_tf.tasks.classification.whole_text import WholeTextTask
from bert_tf.tasks.evaluator import Decisions, Evaluation, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row

_YES = ("1", "label_1", "true", "yes", "relevant", "是", "相关")


class Classification(ClassTask, WholeTextTask):
    name = "classification"
    reader_class = "bert_tf.data.datasets.classifier_data:ClassificationReader"
    network_class = "bert_tf.tasks.classification.network:ClassificationNetwork"
    problem_type = "single_label_classification"
    main_metric = "eval_accuracy"

    @classmethod
    def for_checkpoint(cls, start: Checkpoint, rows: Sequence[Row], given: Settings) -> type[SupervisedTask]:
        wants_classes = any(given.get(name) for name in ("labels", "class_weights", "layers", "mix_layers"))
        if cls is not Classification or wants_classes or not are_binary_pairs(rows) or not is_reranker(start):
            return cls
        log.info(
            f"{start.name} gives one score for a pair, so the labels 0 and 1 go on training that head, with binary "
            "cross-entropy. For a new head with two classes, give --labels=0,1."
        )
        return Regression

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.labels

    @property
    def relevance(self) -> Callable[[Row], float] | None:
        yes = [label for label in self.labels if label.casefold() in _YES]
        can_tell = self.pairs is not False and len(self.labels) == 2 and len(yes) == 1
        return (lambda answer: answer["scores"][yes[0]]) if can_tell else None

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        confusion = self.confusion(examples, predictions)
        counts = metrics.class_counts(confusion)
        macro_f1 = metrics.macro_f1(*counts)
        return {
            "accuracy": float(confusion.trace() / len(examples)),
            # With two classes it is the second's, as GLUE scores MRPC and QQP.
            "f1": float(metrics.precision_recall_f1(*counts)[2][1]) if len(self.labels) == 2 else macro_f1,
            "macro_f1": macro_f1,
            "matthews": metrics.matthews(confusion),
        }


class MultiLabel(Classification):
    """Each label is its own yes or no. A class weight multiplies the loss where that label is a true one.

    A row's label is a list of names, or soft targets: a mapping from names to shares between 0 and 1. The loss takes
    the shares as they are, and the metrics count a share of 0.5 or more as true.
    """

    name = "multi_label"
    reader_class = "bert_tf.data.datasets.classifier_data:MultiLabelReader"
    network_class = "bert_tf.tasks.classification.network:MultiLabelNetwork"
    problem_type = "multi_label_classification"
    main_metric = "eval_f1"
    link = "sigmoid"

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        """With soft targets, a label is one even if its share never reaches 0.5."""
        if not settings.get("labels") and any(map(_shares_of, rows)):
            names = (_shares_of(row) or cls._labels_of(row, number) for number, row in enumerate(rows, 1))
            settings["labels"] = sort_labels({str(name).strip() for own in names for name in own})
        return super().from_rows(rows, dev, **settings)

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
    def _balanced(count: int, rows: int, classes: int) -> float:
        return max(1, rows - count) / count

    def prefers_lowest_loss(self, rows: Sequence[Row]) -> bool:
        """F1 rounds the shares."""
        return any(0 < share < 1 for row in rows for share in _shares_of(row).values())

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.zeros((len(rows), len(self.labels)), np.float32)
        for target, own in zip(targets, self._indices(rows), strict=True):
            target[own] = 1
        names = list({name: None for row in rows for name in _shares_of(row)})
        places = dict(zip(names, self._indices([{"label": [name]} for name in names]), strict=True))
        for target, row in zip(targets, rows, strict=True):
            for name, share in _shares_of(row).items():
                target[places[name]] = share
        return targets

    def answers(self, logits: np.ndarray) -> list[Row]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in metrics.sigmoid(logits).tolist())
        return [{"labels": [label for label, score in row.items() if score > 0.5], "scores": row} for row in rows]

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        counts = _label_counts(examples, predictions)
        return {
            "accuracy": float(((examples.fields["targets"] >= 0.5) == (predictions["logits"] > 0)).all(1).mean()),
            "f1": float(metrics.precision_recall_f1(*(count.sum() for count in counts))[2]),
            "macro_f1": metrics.macro_f1(*counts),
        }

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        targets, logits = examples.fields["targets"] >= 0.5, predictions["logits"]
        decisions = Decisions(np.stack([0 * logits, logits], 2).reshape(-1, 2), targets.astype(int).ravel())
        are_soft = (targets != examples.fields["targets"]).any()
        shares = targets.mean(0)
        commonest = np.broadcast_to((shares > 0.5) | (shares == shares.max()), logits.shape)
        errors = (((logits > 0) != targets) * np.abs(metrics.sigmoid(logits) - targets)).sum(1)
        found = (answer["labels"] for answer in self.answers(logits))
        return Evaluation(
            SupervisedTask.judge(self, rows, examples, predictions).rescore,
            self.metrics(rows, examples, {"logits": commonest}),
            [RowResult(*own) for own in zip(self.labels_in(rows), found, errors, strict=True)],
            None if are_soft else decisions,  # calibrating to rounded shares would undo what the shares taught
        )

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Mapping[str, str | bytes]:
        return {"class_report.txt": metrics.report(self.labels, *_label_counts(examples, predictions))}


def _shares_of(row: Row) -> Mapping[str, float]:
    return label if isinstance(label := row.get("label", row.get("labels")), Mapping) else {}


def _label_counts(examples: Examples, predictions: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `metrics.class_counts`."""
    true, predicted = examples.fields["targets"] >= 0.5, predictions["logits"] > 0
    return (true & predicted).sum(0), predicted.sum(0), true.sum(0)
