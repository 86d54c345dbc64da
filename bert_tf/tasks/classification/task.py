"""One class for a text or a pair, or any number of classes."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from bert_tf.errors import InputError
from bert_tf.modeling.layers import Tensor
from bert_tf.tasks import metrics
from bert_tf.tasks.batch import Arrays, Tensors, cross_entropy, is_example
from bert_tf.tasks.classification.whole_text import WholeTextTask, has_whole_text_head, labels_or_numbers
from bert_tf.tasks.examples import Examples, Row

ClassWeights = str | Mapping[Any, float] | None  # "balanced", or a weight for some of the labels


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classification(WholeTextTask):
    name = "classification"
    problem_type = "single_label_classification"
    labels: tuple[str, ...]
    class_weights: tuple[float, ...] | None = None

    @classmethod
    def from_rows(
        cls, rows: Sequence[Row], labels: Sequence[str] = (), class_weights: ClassWeights = None, **settings: Any
    ) -> Self:
        """The labels are those of the training rows, sorted, unless they are given."""
        counts = collections.Counter(label for n, row in enumerate(rows, 1) for label in cls._labels_of(row, n))
        labels = tuple(str(label).strip() for label in labels or sort_labels(counts))
        if len(set(labels)) < max(2, len(labels)):
            raise InputError(f"Training needs two labels or more, all different, but they are {list(labels)}.")
        weights = None
        if class_weights == "balanced":
            weights = tuple(cls._balanced(max(1, counts[label]), len(rows), len(labels)) for label in labels)
        elif isinstance(class_weights, Mapping):
            given = {str(label): weight for label, weight in class_weights.items()}
            if given.keys() - set(labels) or not all(0 < weight < np.inf for weight in given.values()):
                raise InputError(f"class_weights is {given}. Give weights above 0, for labels among {list(labels)}.")
            weights = tuple(float(given.get(label, 1)) for label in labels)
        elif class_weights is not None:
            raise InputError(f"class_weights is {class_weights!r}. Give 'balanced', or a weight for each label.")
        return super().from_rows(rows, labels=labels, class_weights=weights, **settings)

    @classmethod
    def recognize(cls, settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Self | None:
        if not has_whole_text_head(settings, weights):
            return None
        # Where a model does not name its problem, several outputs are classes, and one is a regression's.
        problem = settings.get("problem_type") or Classification.problem_type
        labels = labels_or_numbers(settings, weights)
        if problem != cls.problem_type or (cls is Classification and len(labels) == 1):
            return None
        return cls(labels=labels, max_seq_length=max_length)

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        return [_label_text(row.get("label"), number)]

    @staticmethod
    def _balanced(count: int, rows: int, classes: int) -> float:
        return rows / (classes * count)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.labels

    @property
    def main_metric(self) -> str:
        return "eval_accuracy"

    def _indices(self, rows: Sequence[Row]) -> list[list[int]]:
        index = {label: number for number, label in enumerate(self.labels)}
        named = [self._labels_of(row, number) for number, row in enumerate(rows, 1)]
        if unknown := sort_labels({label for labels in named for label in labels} - index.keys()):
            raise InputError(
                f"The data has labels that the model is not trained on: {unknown[:10]}. Its labels are "
                f"{list(self.labels[:20])}. Mend the spelling, or put rows with these labels in the training data."
            )
        return [[index[label] for label in labels] for labels in named]

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array(self._indices(rows), np.int32).reshape(-1)

    def example_weights(self, batch: Tensors) -> Tensor:
        weights = ops.take(ops.array(self.class_weights), batch["targets"]) if self.class_weights else 1.0
        return is_example(batch) * weights

    def example_losses(self, targets: Tensor, logits: Tensor) -> Tensor:
        return cross_entropy(targets, logits)

    def answers(self, logits: np.ndarray) -> list[Row]:
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return [
            {"label": self.labels[best], "scores": dict(zip(self.labels, row, strict=True))}
            for best, row in zip(scores.argmax(1), scores.tolist(), strict=True)
        ]

    def confusion(self, examples: Examples, readout: Arrays) -> np.ndarray:
        return metrics.confusion(examples.fields["targets"], readout["logits"].argmax(1), len(self.labels))

    def class_counts(self, examples: Examples, readout: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the rows rightly given it, all that were given it, and all that truly have it."""
        counts = self.confusion(examples, readout)
        return counts.diagonal(), counts.sum(0), counts.sum(1)

    def reports(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, str]:
        return {"class_report.txt": metrics.report(self.labels, *self.class_counts(examples, readout))}

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        counts = self.class_counts(examples, readout)
        macro_f1 = metrics.macro_f1(*counts)
        return {
            "accuracy": float(counts[0].sum() / len(examples)),
            # With two classes it is the second's, as GLUE scores MRPC and QQP.
            "f1": float(metrics.precision_recall_f1(*counts)[2][1]) if len(self.labels) == 2 else macro_f1,
            "macro_f1": macro_f1,
            "matthews": metrics.matthews(self.confusion(examples, readout)),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiLabel(Classification):
    """Each label is its own yes or no. A class weight multiplies the loss where that label is a true one."""

    name = "multi_label"
    problem_type = "multi_label_classification"

    @staticmethod
    def _labels_of(row: Row, number: int) -> list[str]:
        labels = row.get("label", row.get("labels"))
        if not isinstance(labels, list | tuple | set | np.ndarray):
            raise InputError(f"Row {number} has the label {labels!r}, but a multi-label row needs a list of names.")
        names = [_label_text(label, number) for label in labels]
        if len(set(names)) < len(names) and set(names) <= {"0", "1", "0.0", "1.0"}:
            raise InputError(f"Row {number} has the labels {names}. Name the labels that apply, in place of 0s and 1s.")
        return list(dict.fromkeys(names))

    @staticmethod
    def _balanced(count: int, rows: int, classes: int) -> float:
        return max(1, rows - count) / count

    @property
    def main_metric(self) -> str:
        return "eval_f1"

    def targets(self, rows: Sequence[Row]) -> np.ndarray:
        targets = np.zeros((len(rows), len(self.labels)), np.float32)
        for target, indices in zip(targets, self._indices(rows), strict=True):
            target[indices] = 1
        return targets

    def example_weights(self, batch: Tensors) -> Tensor:
        return is_example(batch)

    def example_losses(self, targets: Tensor, logits: Tensor) -> Tensor:
        weights = ops.array(self.class_weights) if self.class_weights else 1.0
        return ops.mean(weights * targets * ops.softplus(-logits) + (1 - targets) * ops.softplus(logits), -1)

    def answers(self, logits: np.ndarray) -> list[Row]:
        rows = (dict(zip(self.labels, row, strict=True)) for row in np.exp(-np.logaddexp(0, -logits)).tolist())
        return [{"labels": [label for label, score in row.items() if score > 0.5], "scores": row} for row in rows]

    def class_counts(self, examples: Examples, readout: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        true, predicted = examples.fields["targets"] > 0, readout["logits"] > 0
        return (true & predicted).sum(0), predicted.sum(0), true.sum(0)

    def metrics(self, rows: Sequence[Row], examples: Examples, readout: Arrays) -> dict[str, float]:
        counts = self.class_counts(examples, readout)
        return {
            "accuracy": float(((examples.fields["targets"] > 0) == (readout["logits"] > 0)).all(1).mean()),
            "f1": float(metrics.precision_recall_f1(*(count.sum() for count in counts))[2]),
            "macro_f1": metrics.macro_f1(*counts),
        }


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Whole numbers by value, so that 10 follows 9, and then the rest."""
    return sorted(labels, key=lambda label: (int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else np.inf, label))


def _label_text(label: Any, number: int) -> str:
    if isinstance(label, float | np.floating) and label.is_integer():
        label = int(label)
    if not isinstance(label, str | int | np.integer | np.bool_) or not str(label).strip():
        raise InputError(f"Row {number} has the label {label!r}. A class is a string or a whole number.")
    return str(label).strip()
