"""What `pretrain` chooses, as docs/guides/pretraining.md states it. Each choice is a flag's value."""

import math
from typing import NamedTuple

from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.pretraining.recipes import Recipe
from bert_tf.training import auto
from bert_tf.training.options import TrainingOptions

_TOKENS_A_PARAMETER = 20  # Hoffmann et al. 2022
_TOKENS_TO_ADAPT = 50_000_000
_MOST_PASSES = 40
_SAFE_PASSES = 4  # up to which repeated text is about as good as new text (Muennighoff et al. 2023)
_FEWEST_STEPS_WHEN_NEW = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.03, 800
_SHARE_OF_LITTLE, _ENOUGH_HELD_OUT = 0.1, 8  # a short text gives up a larger share, until that makes this many records
_EVALUATIONS = 20
_STEPS_FOR_FULL_RATE = 1000  # a shorter run has no time to recover from what large first steps do to a trained model


class Text(NamedTuple):
    """How much there is to learn from."""

    records: float  # in one pass over the text, of which the files may hold several
    tokens_a_record: float


def steps(config: BertConfig, is_new: bool, text: Text, batch_size: int, keeps_best: bool) -> int:
    """Without `keeps_best`, nothing would undo overfitting, so a trained model sees the text only a few times."""
    wanted = (_TOKENS_A_PARAMETER * config.size if is_new else _TOKENS_TO_ADAPT) / text.tokens_a_record
    passes = _MOST_PASSES if is_new or keeps_best else _SAFE_PASSES
    count = int(float(f"{min(wanted, passes * text.records) / batch_size:.2g}"))
    return max(count, _FEWEST_STEPS_WHEN_NEW if is_new else 2)  # the first step of a warm-up has a rate of 0


def held_out_records(text: Text) -> int:
    of_little = min(_ENOUGH_HELD_OUT, math.ceil(_SHARE_OF_LITTLE * text.records))
    return min(_MOST_HELD_OUT, max(of_little, int(_HELD_OUT_SHARE * text.records)))


def eval_steps(total_steps: int, evaluated_records: int, batch_size: int) -> int:
    """Often enough to find the best step, but so that evaluating takes about a tenth of the time at most."""
    return max(math.ceil(total_steps / _EVALUATIONS), math.ceil(3 * evaluated_records / batch_size))


def starts_fast(config: BertConfig, is_new: bool) -> bool:
    """Whether to use Muon and `first_weights`, without which a masked LM stays at word frequency for long."""
    return is_new and config.attends_both_ways


def schedule(
    recipe: Recipe, config: BertConfig, is_new: bool, total_steps: int, options: TrainingOptions
) -> auto.Choices:
    """With --noauto, a tuned recipe has one rate, whatever the optimizer and the steps."""
    choices: auto.Choices = {"num_warmup_steps": min(math.ceil(0.05 * total_steps), 2000, total_steps - 1)}
    if starts_fast(config, is_new):
        choices |= {"optimizer": "muon", "decay_proportion": 0.6, "weight_decay": 0.05, "dropout": 0.0}
        choices |= {"masked_lm_prob": 0.3} if recipe.is_tuned else {}
    optimizer = options.optimizer if options.auto and "optimizer" in options.given else choices.get("optimizer")
    if not is_new:
        share = min(1, math.sqrt(total_steps / _STEPS_FOR_FULL_RATE)) if options.auto else 1
        rate = 2 * auto.learning_rate(config) * share
    elif optimizer in ("muon", "lamb"):  # these bound the size of a matrix's update
        rate = 0.55 / config.hidden_size
    else:
        rate = 4 * auto.learning_rate(config)  # 2.2e-3 for `tiny`, and 1.5e-4 for `base`, where the paper has 1e-4
    return choices | {"learning_rate": float(f"{rate:.2g}")}
