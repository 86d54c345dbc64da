"""Calibration: whether a model is right as often as its probabilities say, and temperature scaling to make it so."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.tasks.evaluator import Decisions, Evaluation, RowResult
from bert_tf.tasks.metrics import counts_by_confidence, softmax

_BINS = 15
_FEWEST_DECISIONS = 20
_TEMPERATURES = (0.2, 20.0)


class Reliability(NamedTuple):
    """The data of a reliability diagram, with an item for each bin of confidence that has answers."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


class Coverage(NamedTuple):
    """What becomes of the rows if the model answers only from each confidence up. The highest comes first."""

    confidence: np.ndarray
    answered: np.ndarray  # the share of all rows
    precision: np.ndarray  # the share of the answered rows that are right

    def at(self, min_confidence: float) -> tuple[float, float] | None:
        """Returns the coverage and the precision, or None if no row is that confident."""
        last = int((self.confidence >= min_confidence).sum()) - 1
        return (float(self.answered[last]), float(self.precision[last])) if last >= 0 else None


def coverage(results: Sequence[RowResult]) -> Coverage | None:
    if not results or any(result.confidence is None for result in results):
        return None
    levels, answered, right = counts_by_confidence(
        np.array([result.confidence for result in results]), np.array([not result.error for result in results])
    )
    return Coverage(levels, answered / len(results), right / answered)


def reliability(evaluation: Evaluation) -> Reliability | None:
    if (confidence := evaluation.confidences) is not None:
        right = np.array([not result.error for result in evaluation.row_results])
    elif evaluation.decisions and len(evaluation.decisions.targets):
        logits, targets = evaluation.decisions
        confidence, right = softmax(logits).max(1), logits.argmax(1) == targets
    else:
        return None
    bins = np.unique(np.minimum(confidence * _BINS, _BINS - 1).astype(int), return_inverse=True)[1]
    counts = np.bincount(bins)
    return Reliability(counts, np.bincount(bins, confidence) / counts, np.bincount(bins, right) / counts)


def temperature(decisions: Decisions | None) -> float:
    """Returns the divisor of the logits that minimizes the cross-entropy, or 1 if there are too few decisions."""
    from scipy import optimize, special

    if not decisions or len(decisions.targets) < _FEWEST_DECISIONS:
        return 1.0
    logits, count = decisions.logits.astype(float), len(decisions.targets)
    true = logits[np.arange(count), decisions.targets]
    # Count one extra mistake, as Platt scaling does. Otherwise a perfect score would drive the temperature to 0.
    wanted = (true.sum() + np.partition(logits, -2, axis=1)[:, -2].mean()) / (count + 1)

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(special.logsumexp(scale * logits, axis=1).mean() - scale * wanted)

    return float(f"{np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x):.3g}")
