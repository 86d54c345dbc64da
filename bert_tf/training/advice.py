"""Warns when a run has ended with a poor model, since a newcomer cannot tell that from the numbers alone."""

from collections.abc import Sequence
from typing import Any

from bert_tf.evaluation.guessing import NEAR_GUESSING, is_near_guessing
from bert_tf.evaluation.scoring import Scores
from bert_tf.modeling.config import BertConfig
from bert_tf.training import auto
from bert_tf.training.options import FineTuningOptions

_LEAST_TRAINING = 100  # steps at the rate that `--auto` would choose


def on_run(
    scores: Scores | None, history: Sequence[dict[str, Any]], options: FineTuningOptions, config: BertConfig
) -> str | None:
    fix = (
        "Try a larger model, more rows or cleaner labels." if options.auto else "--auto chooses settings that suit it."
    )
    if scores and is_near_guessing(scores):
        return f"{NEAR_GUESSING}: {scores.headline}. {fix}"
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
