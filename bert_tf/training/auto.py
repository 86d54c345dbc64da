"""The rules of `--auto` for fine-tuning, as docs/reference/auto.md states them. Each choice is the value of a flag.

The task chooses its own options, such as max_seq_length, in `auto_settings`. What it asks of the training options
arrives here as `suggestions`. "A guess" marks a constant that was set by hand: `benchmarks.auto` measures the rules
only together.
"""

import math

import numpy as np

from bert_tf.distribute.devices import Devices
from bert_tf.modeling.config import BertConfig
from bert_tf.tasks.supervised import LONGEST, SupervisedTask, TrainingSetup
from bert_tf.training import refitting
from bert_tf.training.choices import Choices, not_given
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe

# The head.
_ROWS_TO_TEACH_POOLER = 200  # for each class. From here on, [CLS] learns all that the tokens' mean offers. A guess

# The schedule.
_RATE_SCALE = 0.1  # puts Base and Large within the BERT paper's 2e-5 to 5e-5. The formula is a guess
_BATCH_SIZE = 32  # the BERT paper's
_LONG_ROWS_BATCH_SIZE = 8  # so that a small set of long rows still gives enough updates. A guess
_TINY_STEPS, _TINY_WIDTH = 2000, 128  # BERT-Tiny's steps; a wider model needs fewer. A guess
_MOST_TOKENS = 5e6  # keeps a run on a small set to minutes on a CPU. A guess
_FEWEST_EPOCHS = 2  # the BERT paper's fewest
_MOST_EPOCHS = 20  # what Mosbach et al. (2021) found to make fine-tuning on small sets stable
_MOST_QUICK_EPOCHS = 5  # for long rows, and for a sentence encoder, which has little left to learn. A guess
_PAIR_EPOCHS, _PAIR_STEPS = 4, 300  # the BERT paper's most epochs, unless they give fewer steps than a guess of 300

# If a probe is already good. On Banking77, longer training and --retrain then gained nothing; see accuracy.md.
_GOOD_SKILL = 0.75  # the share of the majority class's error that the probe removes. A guess
_STEPS_AFTER_GOOD_PROBE, _MOST_EPOCHS_AFTER_GOOD_PROBE = 600, 3
_RATE_FACTOR_AFTER_GOOD_PROBE = 2  # since only the upper half of the layers is trained

# Evaluation.
_SMALL = 5000  # rows. Below it, held-out rows would be missed, so the model is trained again on all rows. A guess
_SMALL_DEV_FRACTION = 0.2  # the usual split
_DEV_FRACTION, _MOST_DEV_FRACTION = 0.05, 0.4  # guesses
_DEV_ROWS = (500, 2000)  # these many rows give an accuracy a standard error of about 2 and 1 points
# Scores wander while the rate is high, and may be flat at first. So before it stops, a run waits for a third of its
# epochs, and for at least so many epochs and steps. Guesses
_LEAST_PATIENCE, _LEAST_PATIENCE_STEPS = 3, 500
LENGTH_OPTIONS = {"num_train_epochs", "num_train_steps", "time_limit", "eval_steps"}  # with one, no run stops early


def learning_rate(config: BertConfig) -> float:
    """Returns 5.5e-4 for BERT-Tiny, 3.8e-5 for Base and 2e-5 for Large."""
    return min(1e-2, float(f"{_RATE_SCALE / (config.hidden_size * math.sqrt(config.num_hidden_layers)):.2g}"))


def head(setup: TrainingSetup, probe: Probe, has_extra_rows: bool = False) -> Choices:
    if not probe.can_initialize or not setup.checkpoint.weights:
        return {}
    if (kept := probe.kept_outputs).any():  # a trained head goes on, and the probe fits only added classes
        return {} if kept.all() else {"probe": True}
    if not (has_extra_rows or probe.is_useful):  # it would only have memorized the rows
        return {}
    may_choose = probe.problem.vector != "mean" and not setup.settings.keys() & {"layers", "mean_pooling"}
    has_few_rows = len(setup.rows) < _ROWS_TO_TEACH_POOLER * max(2, len(kept))
    if may_choose and has_few_rows and setup.checkpoint.require_config().allows_mean_pooling and probe.prefers_mean:
        return {"probe": True, "mean_pooling": True}
    return {"probe": True}


def has_good_probe(
    task: SupervisedTask, setup: TrainingSetup, probe: Probe, choices: Choices, options: FineTuningOptions
) -> bool:
    """Whether a sentence encoder starts with a new head that already gets most rows right."""
    settings = vars(options) | not_given(options, choices)
    is_candidate = settings["probe"] and not settings["self_training"] and "pooling" in setup.checkpoint.settings
    return bool(is_candidate and refitting.suits(task, probe) and probe.has_skill(_GOOD_SKILL))


def schedule(setup: TrainingSetup, suggestions: Choices, tokens_per_row: float, probe_is_good: bool = False) -> Choices:
    rows_trained_on = setup.rows or setup.texts
    config, rows, are_long = setup.checkpoint.require_config(), len(rows_trained_on), tokens_per_row >= LONGEST
    batch_size = min(rows, _LONG_ROWS_BATCH_SIZE if are_long else _BATCH_SIZE)
    steps = min(_TINY_STEPS * math.sqrt(_TINY_WIDTH / config.hidden_size), _MOST_TOKENS / (batch_size * tokens_per_row))
    most_epochs = _MOST_QUICK_EPOCHS if are_long or "pooling" in setup.checkpoint.settings else _MOST_EPOCHS
    if rows_trained_on[0].keys() & {"text_pair", "choices"}:  # a model memorizes pairs before it learns to compare them
        most_epochs = min(most_epochs, max(_PAIR_EPOCHS, round(_PAIR_STEPS * batch_size / rows)))
    epochs = min(most_epochs, max(_FEWEST_EPOCHS, round(steps * batch_size / rows)))
    rate = max(learning_rate(config), suggestions.get("learning_rate", 0))
    choices: Choices = {"learning_rate": rate, "train_batch_size": batch_size, "num_train_epochs": epochs}
    if probe_is_good:
        enough = max(1, round(_STEPS_AFTER_GOOD_PROBE * batch_size / rows))
        choices["num_train_epochs"] = min(epochs, _MOST_EPOCHS_AFTER_GOOD_PROBE, enough)
    if probe_is_good and config.num_hidden_layers > 1 and not (config.share_blocks or "learning_rate" in suggestions):
        choices |= {
            "freeze_layers": config.num_hidden_layers // 2,
            "learning_rate": _RATE_FACTOR_AFTER_GOOD_PROBE * rate,
        }
    return choices


def batching(batch_size: int, suggestions: Choices, options: FineTuningOptions, devices: Devices) -> Choices:
    """Groups examples by length if the task asks for it, except under XLA, where all batches have the same width."""
    choices: Choices = {}
    is_allowed = not devices.xla and (options.group_by_length or "group_by_length" not in options.given)
    if suggestions.get("group_by_length") and is_allowed:
        # A batch of the longest passages has twice the tokens of a random one, so in halves it needs no more memory.
        choices = {"group_by_length": True, "gradient_accumulation_steps": min(2, options.train_batch_size)}
    # Every accumulation step and every worker needs an example.
    parts = choices.get("gradient_accumulation_steps", 1), options.gradient_accumulation_steps, devices.cluster.workers
    return choices | {"train_batch_size": max(batch_size, *parts)}


def evaluation(
    task: SupervisedTask,
    setup: TrainingSetup,
    suggestions: Choices,
    options: FineTuningOptions,
    workers: int = 1,
    probe_is_good: bool = False,
) -> Choices:
    """Chooses the rows to hold out, and what they decide: the best step and the calibration."""
    if options.benchmark_metric or (not setup.dev and (options.dev_fraction == 0 or not setup.rows)):
        return {}
    choices: Choices = {"keep_best": True} | ({"calibrate": True} if task.evaluator.has_new_head else {})
    keeps_best = options.keep_best or "keep_best" not in options.given
    if "best_metric" in suggestions and keeps_best and not options.best_metric:
        choices["best_metric"] = suggestions["best_metric"]
    if setup.dev:
        return choices
    rows = len(setup.rows)
    if wanted := suggestions.get("dev_rows"):  # for thresholds, which would not hold for a model that is trained again
        count = max(min(wanted, _MOST_DEV_FRACTION * rows), min(_SMALL_DEV_FRACTION * rows, _DEV_ROWS[1]))
        return {"dev_fraction": round(count / rows, 4), "retrain": False} | choices
    may_refit = probe_is_good and not options.given & {"retrain", "refit_head"}
    if rows < _SMALL and (may_refit or options.refit_head):
        if probe_is_good and not options.given & LENGTH_OPTIONS:  # so few rows cannot tell so few epochs apart
            del choices["keep_best"]
        return {"dev_fraction": _SMALL_DEV_FRACTION, "refit_head": True} | choices
    if rows < _SMALL:
        return {"dev_fraction": _SMALL_DEV_FRACTION, "retrain": workers == 1} | choices
    fraction = round(float(np.clip(_DEV_FRACTION * rows, *_DEV_ROWS)) / rows, 4)
    return {"dev_fraction": fraction, "retrain": False} | choices


def early_stopping(setup: TrainingSetup, choices: Choices, options: FineTuningOptions) -> Choices:
    """Stops a long run that no longer gains, if there are dev rows enough to tell and the user set no length."""
    settings = vars(options) | not_given(options, choices)
    if not settings["keep_best"] or settings["retrain"] or options.given & LENGTH_OPTIONS:
        return {}
    rows, epochs = len(setup.rows or setup.texts), settings["num_train_epochs"]
    dev_rows = len(setup.dev) or round(rows * (settings["dev_fraction"] or 0))
    least_epochs = _LEAST_PATIENCE_STEPS * settings["train_batch_size"] / rows
    patience = math.ceil(max(_LEAST_PATIENCE, least_epochs, epochs / 3))
    return {"early_stopping_patience": patience} if epochs > patience + 1 and dev_rows >= _DEV_ROWS[0] else {}
