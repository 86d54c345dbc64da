"""Scores for classification and regression. An undefined correlation or ratio counts as 0."""

from collections.abc import Sequence

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(float)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def confusion(true: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Returns the confusion matrix, [true, predicted]."""
    return np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_counts(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each class's true positives, predicted count and true count."""
    return confusion.diagonal(), confusion.sum(0), confusion.sum(1)


def precision_recall_f1(hits: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, ...]:
    return hits / np.maximum(1, predicted), hits / np.maximum(1, true), 2 * hits / np.maximum(1, predicted + true)


def macro_f1(hits: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> float:
    """Averages F1 over the classes that occur among the true or the predicted labels."""
    scores = precision_recall_f1(hits, predicted, true)[2][predicted + true > 0]
    return float(scores.mean()) if len(scores) else 0.0


def report(labels: Sequence[str], hits: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> str:
    """Formats a table of scores. The label comes last, so that wide characters cannot misalign the columns."""
    scores = precision_recall_f1(hits, predicted, true)
    return "   #  precision  recall      f1     true  label\n" + "".join(
        f"{number:4}  {precision:9.4f}  {recall:6.4f}  {f1:6.4f}  {count:7}  {' '.join(label.splitlines())}\n"
        for number, (label, count, precision, recall, f1) in enumerate(zip(labels, true, *scores, strict=True), 1)
    )


def matthews(counts: np.ndarray) -> float:
    """Returns the Matthews correlation of a confusion matrix of any size (Gorodkin 2004)."""
    total, true, predicted = float(counts.sum()), counts.sum(1, dtype=float), counts.sum(0, dtype=float)
    spread = (total**2 - true @ true) * (total**2 - predicted @ predicted)
    return float((total * counts.trace() - true @ predicted) / np.sqrt(spread)) if spread else 0.0


def average_precision(true: np.ndarray, scores: np.ndarray) -> float:
    """Averages, over the positive rows, the precision among the rows that score at least as high."""
    _, which, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    hits = np.bincount(which, true)
    return float((hits * hits.cumsum() / counts.cumsum()).sum() / max(1, hits.sum()))


def pearson(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0


def spearman(one: np.ndarray, other: np.ndarray) -> float:
    return pearson(_ranks(one), _ranks(other))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


def is_error(metric: str) -> bool:
    """Whether lower is better, as for eval_loss."""
    return metric.endswith(("loss", "_mae", "_rmse"))


def counts_by_confidence(confidences: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distinct confidences, highest first, how many rows reach each, and how many of those are right."""
    negated, which = np.unique(-confidences, return_inverse=True)
    return -negated, np.bincount(which).cumsum(), np.bincount(which, is_right).cumsum()
