"""The 95% interval of the difference between two models' scores on the same rows."""

import numpy as np

from bert_tf.evaluation.scoring import Z, bootstrap_samples, is_share_of_rows
from bert_tf.tasks.evaluator import Evaluation
from bert_tf.tasks.metrics import is_error


def paired_interval(name: str, old: Evaluation, new: Evaluation, rows: int, changed: int) -> tuple[float, float]:
    """Returns the interval of the new score minus the old one. `changed` counts the rows that were fixed or broken.

    For a share of rows, this is Bonett and Price's interval: the normal one, after adding a fixed row and a broken
    row. Those two keep it honest when few rows changed, where a plain bootstrap takes four broken rows for proof. Any
    other metric gets the same two rows, and its variance from a bootstrap that draws the same rows for both models.
    """
    before, after = (evaluation.rescore(np.arange(rows))[name] for evaluation in (old, new))
    difference = after - before
    is_share = is_share_of_rows(name, before, old, rows) and is_share_of_rows(name, after, new, rows)
    # The sum over the rows of each one's squared effect. On a share, a row's effect is -1, 0 or 1.
    squares = changed if is_share else rows * (rows * _bootstrap_variance(name, old, new, rows) + difference**2)
    # An added row weighs as much as a typical changed one, and at least as much as one that goes from right to wrong.
    unit = max(before, after) if is_error(f"eval_{name}") else 1
    squares += 2 * max(unit**2, squares / max(1, changed))
    centre = difference * rows / (rows + 2)
    spread = Z * np.sqrt(max(0, squares / (rows + 2) - centre**2) / (rows + 2))
    low, high = np.clip([centre - spread, centre + spread], *((-1, 1) if is_share else (-np.inf, np.inf)))
    return float(low), float(high)


def _bootstrap_variance(name: str, old: Evaluation, new: Evaluation, rows: int) -> float:
    return float(np.var([new.rescore(chosen)[name] - old.rescore(chosen)[name] for chosen in bootstrap_samples(rows)]))
