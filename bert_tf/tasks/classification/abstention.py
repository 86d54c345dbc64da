"""Selective classification: a classifier gives no label where it is unsure, or where a text belongs to no class.

It takes two tests. The confidence, which is the top probability, shows doubt between classes. It cannot show that a
text fits none of them, since probabilities add up to 1. The similarity can: it is the cosine between the vector that
the head reads and the nearest class's mean, after whitening.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bert_tf import log
from bert_tf.tasks.metrics import counts_by_confidence

# The risk that the true precision is below its bound. In trials on Banking77's training rows, it was then over half a
# point below the target in at most 3% of runs. Half this risk made a model answer nothing about twice as often.
_RISK = 0.1
_UNLIKE_SHARE = 0.05  # the share of in-scope dev rows that the similarity rejects: the usual 95% true positive rate


class Rule(NamedTuple):
    none_class: int = -1  # the class that stands for no class, if the model has one
    min_confidence: float = -1.0
    min_similarity: float = -2.0

    def answers(self, best_class: Any, confidence: Any, similarity: Any) -> Any:
        """Returns whether each row gets a label. It works on arrays and on tensors."""
        return (best_class != self.none_class) & (confidence > self.min_confidence) & (similarity > self.min_similarity)


def least_precision(right: np.ndarray, answered: np.ndarray) -> np.ndarray:
    """Returns the one-sided Clopper-Pearson bound: the true precision is very likely to be at least this."""
    from scipy import special  # here, since SciPy is slow to load

    return np.where(right > 0, special.betaincinv(np.maximum(right, 1), answered - right + 1, _RISK), 0)


def fewest_rows(target: float) -> int:
    """Returns how many dev rows it takes to support a target precision, if the model gets them all right."""
    return math.ceil(_flawless_run(target) / (1 - _UNLIKE_SHARE))


def _flawless_run(target: float) -> int:
    return math.ceil(math.log(_RISK) / math.log(target))


def similarity_threshold(similarities: np.ndarray) -> float:
    return float(np.quantile(similarities, _UNLIKE_SHARE, method="lower")) - 1e-4  # the margin is for rounding


def confidence_threshold(confidences: np.ndarray, is_right: np.ndarray, target: float, dev_rows: int) -> float:
    """Returns the lowest threshold at which the precision's lower bound reaches `target`, or else 1: no answers.

    The arrays are of the dev rows that the other tests let through.
    """
    distinct, answered, right = counts_by_confidence(confidences, is_right)
    bounds, levels = least_precision(right, answered), np.r_[distinct, 0]
    if (enough := np.flatnonzero(bounds >= target)).size:
        return float(levels[enough[-1]] + levels[enough[-1] + 1]) / 2
    needed = _rows_needed(right, answered, target, dev_rows)
    supported = math.floor(100 * bounds.max(initial=0)) / 100
    log.warning(
        f"The model gives no label to any text, since its {dev_rows:,} dev rows cannot support "
        f"--target_precision={target}. "
        + (f"That takes about {needed:,} such rows. " if needed else "Even its surest answers are wrong too often. ")
        + "Give more labelled rows"
        + (f", or run the command again with --target_precision={supported}." if supported else ".")
    )
    return 1.0


def _rows_needed(right: np.ndarray, answered: np.ndarray, target: float, dev_rows: int) -> int | None:
    """Returns the number of dev rows, to within a tenth, at which the same rates would support the target."""
    for factor in 1.1 ** np.arange(1, 50):
        if (least_precision(factor * right, factor * answered) >= target).any():
            return math.ceil(factor * dev_rows)
    return None
