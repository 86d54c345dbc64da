"""Tells whether a score is close to what a constant answer gets."""

from bert_tf.evaluation.scoring import Scores
from bert_tf.tasks.metrics import is_error

NEAR_GUESSING = "The model is little better than guessing"
_FEWEST_ROWS = 20


def is_near_guessing(scores: Scores) -> bool:
    score, low, baseline = (scores.results.get(scores.metric + end) for end in ("", "_low", "_baseline"))
    if score is None or low is None or baseline is None or is_error(scores.metric) or len(scores.rows) < _FEWEST_ROWS:
        return False
    return score - baseline < (0.25 if low <= baseline else 0.05) * (1 - baseline)  # of the way to a perfect score
