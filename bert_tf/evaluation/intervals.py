"""The 95% interval of a score: how far it might move on other rows of the same kind."""

import numpy as np

from bert_tf.tasks.evaluator import Evaluation

_Z = 1.959964


def interval(name: str, score: float, judgement: Evaluation, rows: int) -> tuple[float, float]:
    """Wilson's for a share of rows, which stays honest when all are right. Otherwise the bootstrap's, over rows."""
    right = sum(not verdict.error for verdict in judgement.verdicts)
    if name in ("accuracy", "exact_match") and judgement.verdicts and np.isclose(score, right / rows):
        centre, spread = score + _Z**2 / (2 * rows), _Z * np.sqrt(score * (1 - score) / rows + (_Z / (2 * rows)) ** 2)
        low, high = np.clip(np.array([centre - spread, centre + spread]) / (1 + _Z**2 / rows), 0, 1)
    else:
        random, draws = np.random.default_rng(0), 1000 if rows < 5000 else 200
        scores = [judgement.rescore(random.integers(rows, size=rows))[name] for _ in range(draws)]
        low, high = np.quantile(scores, (0.025, 0.975))
    return float(low), float(high)
