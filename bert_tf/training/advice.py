"""Warns when a run has ended with a poor model, since a newcomer cannot tell that from the numbers alone."""

from collections.abc import Sequence
from typing import Any

from bert_tf.evaluation.scoring import Scores
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.metrics import is_error
from bert_tf.training import auto
from bert_tf.training.options import FineTuningOptions

_FEWEST_ROWS = 20
_LEAST_TRAINING = 100  # steps at the rate that `--auto` would choose


def on_run(
    scores: Scores | None, history: Sequence[dict[str, Any]], options: FineTuningOptions, config: BertConfig
) -> str | None:
    fix = (
        "Try a larger model, more rows or cleaner labels." if options.auto else "--auto chooses settings that suit it."
    )
    if scores and len(scores.rows) >= _FEWEST_ROWS and _is_near_guessing(scores):
        return f"The model is little better than guessing: {scores.headline}. {fix}"
    trained = [row for row in history if row["split"] == "train"]
    if options.auto or not trained:
        return None
    first, last, steps = trained[0]["loss"], trained[-1]["loss"], trained[-1]["step"]
    if last > 0.1 * first and steps * options.learning_rate < _LEAST_TRAINING * auto.learning_rate(config):
        return (
            f"The model looks undertrained: after {steps:,} steps at a rate of {options.learning_rate:g}, its loss has "
            f"gone only from {first:.3g} to {last:.3g}. {fix}"
        )
    return None


def _is_near_guessing(scores: Scores) -> bool:
    score, low, baseline = (scores.results.get(scores.metric + end) for end in ("", "_low", "_baseline"))
    if score is None or low is None or baseline is None or is_error(scores.metric):
        return False
    return score - baseline < (0.25 if low <= baseline else 0.05) * (1 - baseline)  # of the way to a perfect score
