"""Whether a model is right as often as its probabilities say, and the temperature that makes it so."""

from typing import NamedTuple

import numpy as np

from bert_tf.tasks.evaluator import Decisions, Evaluation
from bert_tf.tasks.metrics import softmax

_BINS = 15
_FEWEST_DECISIONS = 20
_TEMPERATURES = (0.2, 20.0)


class Reliability(NamedTuple):
    """For each bin of confidence that has answers."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


def reliability(judgement: Evaluation) -> Reliability | None:
    if (confidence := judgement.confidences) is not None:
        right = np.array([not verdict.error for verdict in judgement.verdicts])
    elif judgement.decisions and len(judgement.decisions.targets):
        logits, targets = judgement.decisions
        confidence, right = softmax(logits).max(1), logits.argmax(1) == targets
    else:
        return None
    bins = np.unique(np.minimum(confidence * _BINS, _BINS - 1).astype(int), return_inverse=True)[1]
    counts = np.bincount(bins)
    return Reliability(counts, np.bincount(bins, confidence) / counts, np.bincount(bins, right) / counts)


def temperature(decisions: Decisions | None) -> float:
    """What to divide the logits by for the least cross-entropy; 1 if there is too little to go on."""
    from scipy import optimize, special

    if not decisions or len(decisions.targets) < _FEWEST_DECISIONS:
        return 1.0
    logits, count = decisions.logits.astype(float), len(decisions.targets)
    true = logits[np.arange(count), decisions.targets]
    # As if one more had gone to the runner-up, as in Platt's method. Or a perfect score would ask for certainty.
    wanted = (true.sum() + np.partition(logits, -2, axis=1)[:, -2].mean()) / (count + 1)

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(special.logsumexp(scale * logits, axis=1).mean() - scale * wanted)

    return float(f"{np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x):.3g}")
