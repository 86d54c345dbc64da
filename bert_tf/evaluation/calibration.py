"""Calibration: whether a model is right as often as its probabilities say, and temperature scaling to make it so."""

from typing import NamedTuple

import numpy as np

from bert_tf.tasks.evaluator import Decisions, Evaluation
from bert_tf.tasks.metrics import softmax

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
