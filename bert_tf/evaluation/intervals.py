"""The 95% confidence interval of a score: how far it might move on other rows of the same kind."""

import numpy as np

from bert_tf.tasks.evaluator import Evaluation

_Z = 1.959964


def interval(name: str, score: float, evaluation: Evaluation, rows: int) -> tuple[float, float]:
    """Returns Wilson's interval for a share of rows, which holds even if all are right, and otherwise a bootstrap's."""
    right = sum(not result.error for result in evaluation.row_results)
    if name in ("accuracy", "exact_match") and evaluation.row_results and np.isclose(score, right / rows):
        centre, spread = score + _Z**2 / (2 * rows), _Z * np.sqrt(score * (1 - score) / rows + (_Z / (2 * rows)) ** 2)
        low, high = np.clip(np.array([centre - spread, centre + spread]) / (1 + _Z**2 / rows), 0, 1)
    else:
        random, draws = np.random.default_rng(0), 1000 if rows < 5000 else 200
        scores = [evaluation.rescore(random.integers(rows, size=rows))[name] for _ in range(draws)]
        low, high = np.quantile(scores, (0.025, 0.975))
    return float(low), float(high)
