"""Scores the tasks whose prediction is one vector of logits for each row."""

import abc
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.classification.windows import Windows
from bert_tf.tasks.evaluator import ClassCounts, Decisions, Evaluation, Evaluator, Metrics, RowResult, Values
from bert_tf.tasks.examples import Arrays, Examples, Row

if TYPE_CHECKING:
    from bert_tf.tasks.classification.classes import ClassTask
    from bert_tf.tasks.classification.regression import Regression
    from bert_tf.tasks.classification.task import MultiLabel

_REGRESSION_MEANINGS = {
    "pearson": "The correlation of predicted and true values. 1 is a straight line, and 0 is no relation.",
    "spearman": "The correlation of their ranks. 1 means that the model puts the rows in the right order.",
    "mae": "The mean absolute error: how far off a prediction is on average, in the labels' units.",
    "rmse": "The root mean squared error, in the labels' units. Large errors count for more in it.",
}


@dataclasses.dataclass(frozen=True)
class LogitEvaluator(Evaluator):
    windows: Windows | None = None

    @abc.abstractmethod
    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics: ...

    @abc.abstractmethod
    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation: ...

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self.scores(*self._by_row(examples, predictions))

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        return self.details(rows, *self._by_row(examples, predictions))

    def _by_row(self, examples: Examples, predictions: Arrays) -> tuple[np.ndarray, np.ndarray]:
        if self.windows:
            examples, predictions = self.windows.by_row(examples, predictions)
        return examples.fields["targets"], predictions["logits"]

    def _rescore(self, targets: np.ndarray, logits: np.ndarray) -> Callable[[np.ndarray], Metrics]:
        return lambda chosen: self.scores(targets[chosen], logits[chosen])


class ClassEvaluator(LogitEvaluator):
    task: "ClassTask"
    main_metric = "eval_accuracy"

    @property
    def meanings(self) -> dict[str, str]:
        if len(labels := self.task.labels) == 2:
            return {
                "f1": f"The F1 of the class “{labels[1]}”, which is high only if its precision and recall both are."
            }
        return {"f1": "With more than two classes, it is the same as the macro F1."}

    def _confusion(self, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return metrics.confusion(targets, logits.argmax(1), len(self.task.labels))

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics:
        confusion = self._confusion(targets, logits)
        counts = metrics.class_counts(confusion)
        macro_f1 = metrics.macro_f1(*counts)
        return {
            "accuracy": float(confusion.trace() / len(targets)),
            # With two classes, it is the F1 of the second, as GLUE scores MRPC and QQP.
            "f1": float(metrics.precision_recall_f1(*counts)[2][1]) if len(confusion) == 2 else macro_f1,
            "macro_f1": macro_f1,
            "matthews": metrics.matthews(confusion),
        }

    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation:
        labels, predicted = self.task.labels, logits.argmax(1)
        commonest = np.broadcast_to(np.bincount(targets, minlength=len(labels)), logits.shape)
        pairs = [(labels[true], labels[best]) for true, best in zip(targets, predicted, strict=True)]
        probabilities, confusion = metrics.softmax(logits), self._confusion(targets, logits)
        errors = (predicted != targets) * (1 - probabilities[np.arange(len(targets)), targets])
        cases = zip(pairs, errors, probabilities.max(1).tolist(), strict=True)
        return Evaluation(
            self._rescore(targets, logits),
            self.scores(targets, commonest),
            [RowResult(*pair, error, [pair], confidence=confidence) for pair, error, confidence in cases],
            Decisions(logits, targets),
            confusion=(confusion, labels),
            class_counts=ClassCounts(labels, *metrics.class_counts(confusion)),
        )

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, str]:
        counts = metrics.class_counts(self._confusion(*self._by_row(examples, predictions)))
        return {"class_report.txt": metrics.report(self.task.labels, *counts)}


class MultiLabelEvaluator(LogitEvaluator):
    """A soft target of 0.5 or more counts as true."""

    task: "MultiLabel"
    main_metric = "eval_f1"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "accuracy": "The share of rows whose labels are all right, with none missing and none extra.",
            "f1": "The F1 of all labels counted together. It is high only if few are missing and few are extra.",
        }

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics:
        counts = _label_counts(targets, logits)
        return {
            "accuracy": float(((targets >= 0.5) == (logits > 0)).all(1).mean()),
            "f1": float(metrics.precision_recall_f1(*(count.sum() for count in counts))[2]),
            "macro_f1": metrics.macro_f1(*counts),
        }

    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation:
        true = targets >= 0.5
        decisions = Decisions(np.stack([0 * logits, logits], 2).reshape(-1, 2), true.astype(int).ravel())
        frequencies = true.mean(0)
        commonest = np.broadcast_to((frequencies > 0.5) | (frequencies == frequencies.max()), logits.shape)
        errors = (((logits > 0) != true) * np.abs(metrics.sigmoid(logits) - true)).sum(1)
        predicted = [answer["labels"] for answer in self.task.answers(logits)]
        confidences = metrics.sigmoid(np.abs(logits)).min(1).tolist()
        cases = zip(self.task.labels_in(rows), predicted, errors, confidences, strict=True)
        return Evaluation(
            self._rescore(targets, logits),
            self.scores(targets, commonest),
            [RowResult(wanted, found, error, confidence=confidence) for wanted, found, error, confidence in cases],
            decisions if (true == targets).all() else None,  # calibrating to rounded soft targets would undo them
            class_counts=ClassCounts(self.task.labels, *_label_counts(targets, logits)),
        )

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, str]:
        counts = _label_counts(*self._by_row(examples, predictions))
        return {"class_report.txt": metrics.report(self.task.labels, *counts)}


def _label_counts(targets: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each label's true positives, predicted rows and true rows, like `metrics.class_counts`."""
    true, predicted = targets >= 0.5, logits > 0
    return (true & predicted).sum(0), predicted.sum(0), true.sum(0)


class RegressionEvaluator(LogitEvaluator):
    task: "Regression"

    @property
    def main_metric(self) -> str:
        return "eval_average_precision" if self.task.binary_labels else "eval_pearson"

    @property
    def metrics_to_compare(self) -> tuple[str, ...]:
        """A correlation would miss a model whose answers are all shifted. Several outputs' errors have no one unit."""
        return (self.main_metric if self.task.binary_labels or self.task.target_names else "eval_rmse",)

    @property
    def meanings(self) -> dict[str, str]:
        meanings = dict(_REGRESSION_MEANINGS)
        for name in self.task.target_names:
            meanings |= {
                _metric_of(name, metric): f"For “{name}”. {text}" for metric, text in _REGRESSION_MEANINGS.items()
            }
        return meanings

    def scores(self, targets: np.ndarray, logits: np.ndarray) -> Metrics:
        if self.task.binary_labels:
            return _binary_scores(targets >= 0.5, logits[:, 0])
        if not self.task.target_names:
            return _regression_scores(targets, self.task.values(logits))
        by_output = list(map(_regression_scores, targets.T, self.task.values(logits).T))
        # Only the correlations are averaged, since the errors are in different units.
        scores = {metric: float(np.mean([one[metric] for one in by_output])) for metric in ("pearson", "spearman")}
        for name, output_scores in zip(self.task.target_names, by_output, strict=True):
            scores |= {_metric_of(name, metric): value for metric, value in output_scores.items()}
        return scores

    def details(self, rows: Sequence[Row], targets: np.ndarray, logits: np.ndarray) -> Evaluation:
        task, predicted = self.task, self.task.values(logits)
        if task.binary_labels:
            errors, constant = np.abs(targets - metrics.sigmoid(logits[:, 0])), targets.mean() - 0.5
        elif task.target_names:  # in standard deviations, so that no output outweighs the others
            deviations = np.where(np.ptp(targets, 0), targets.std(0), 1)
            errors, constant = (np.abs(targets - predicted) / deviations).sum(1), targets.mean(0)
        else:
            errors, constant = np.abs(targets - predicted), targets.mean()
        as_written = targets.astype(str).astype(float).tolist()  # or float32's 0.1 would be 0.10000000149
        columns = (values.reshape(len(values), -1).T for values in (targets, predicted))
        return Evaluation(
            self._rescore(targets, logits),
            RegressionEvaluator(task.replace(activation="")).scores(targets, 0 * logits + constant),
            list(map(RowResult, map(task.named, as_written), map(task.named, predicted.tolist()), errors)),
            values=[] if task.binary_labels else list(map(Values, task.target_names or [""], *columns)),
        )


def _metric_of(output: str, metric: str) -> str:
    return re.sub(r"[\s=]+", "_", f"{output}_{metric}")


def _regression_scores(true: np.ndarray, predicted: np.ndarray) -> Metrics:
    errors = predicted.astype(float) - true
    return {
        "pearson": metrics.pearson(true, predicted),
        "spearman": metrics.spearman(true, predicted),
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
    }


def _binary_scores(true: np.ndarray, logits: np.ndarray) -> Metrics:
    predicted = logits > 0
    return {
        "average_precision": metrics.average_precision(true, logits),
        "accuracy": float((predicted == true).mean()),
        "f1": float(metrics.precision_recall_f1((predicted & true).sum(), predicted.sum(), true.sum())[2]),
    }
