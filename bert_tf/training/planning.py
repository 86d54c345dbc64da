"""Decides everything about a fine-tuning run before it starts: its task, its options and its held-out rows.

A resumed run reuses the choices that `--auto` made when it began, so it ends the same way under a later release.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf import InputError, log
from bert_tf.distribute.devices import Devices
from bert_tf.options import fixed_for_run
from bert_tf.progress import quiet
from bert_tf.tasks import facts
from bert_tf.tasks.examples import Examples, Row
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup
from bert_tf.text.base import BaseTokenizer
from bert_tf.training import auto, holdout, refitting, starting_model
from bert_tf.training.choices import Choices, apply_choices, as_flags, not_given
from bert_tf.training.few_shot.extra_rows import ExtraRows
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows

# The options that need dev rows, each with the value that turns it off.
_WITHOUT_DEV: Choices = {"keep_best": False, "best_metric": None, "early_stopping_patience": None}
_WITHOUT_DEV |= {"calibrate": False, "retrain": False, "refit_head": False}
_MOST_EVALUATIONS = 50
_SEQUENCES_AT_ONCE = 32  # as in a default batch


class Supervision:
    """Where the training targets come from. By default they are the rows' labels. Distillation subclasses it."""

    has_true_labels = True
    seconds_after = 0.0  # that the caller will need after fine-tuning, within --time_limit

    def examples(
        self, task: SupervisedTask, rows: Sequence[Row], chosen: np.ndarray, tokenizer: BaseTokenizer
    ) -> Examples:
        """Tokenizes the rows for which `chosen` is true, with their targets."""
        return task.featurize_labelled(list(itertools.compress(rows, chosen)), tokenizer, training=True)

    def schedule(self, usual: Choices, tokens_per_row: float) -> Choices:
        """Returns the learning rate, batch size and epochs for `--auto`, given those that would suit labelled rows."""
        return usual


class Plan(NamedTuple):
    task: SupervisedTask
    options: FineTuningOptions
    held: np.ndarray  # whether each training row is held out
    trained_rows: TrainedRows  # what the starting model was trained on
    extra_rows: ExtraRows
    few_shapes: bool  # of `Packer`. Dropout's masks depend on it, so a run that 0.1.0 began ends without it

    @property
    def probe(self) -> Probe:
        return self.extra_rows.probe


def plan(
    task_class: type[SupervisedTask],
    setup: TrainingSetup,
    supervision: Supervision,
    options: FineTuningOptions,
    devices: Devices,
    run: RunFolder,
) -> Plan:
    if setup.dev and options.dev_fraction:
        raise InputError("--dev_fraction holds out rows in place of a dev file, but there is one. Drop either.")
    # Mark --init_checkpoint and the user's task options as given, so that --auto leaves them alone.
    options = dataclasses.replace(options, given=options.given | {starting_model.FLAG, *setup.settings})

    # 1. If a run is resumed, recall what --auto chose for it, or that it began without --auto.
    resumed = {} if options.overwrite else run.stored_settings
    choices = _stored_choices(task_class, setup, options, run) if resumed and options.auto else {}
    if resumed and not choices and "auto" not in options.given:
        options = dataclasses.replace(options, auto=False)

    # 2. Build the task.
    setup = setup.with_defaults(**_task_choices(task_class, options, choices))
    setup = dataclasses.replace(setup, auto=options.auto and not choices, resumed=resumed)
    task = _resumed_task(task_class, setup) or task_class.for_training(dataclasses.replace(setup, resumed={}))
    facts.log_if_facts_are_dropped(setup.checkpoint, task)  # if only the checkpoint has a knowledge graph (K-BERT)

    # 3. In a new run, let --auto choose. The task's options come first, since the linear probe, which may initialize
    # the head, depends on them. They are popped from `suggestions`, which leaves the training options.
    suggestions = task.auto_settings(setup) if setup.auto else {}
    choices |= {name: suggestions.pop(name) for name in task.options() if name in suggestions}
    task = task.replace(**_task_choices(type(task), options, choices))
    extra_rows = ExtraRows(task, setup, devices, options.seed)
    if setup.auto:
        if supervision.has_true_labels:
            choices |= (few_shot := extra_rows.choices(options))
            choices |= auto.head(setup, extra_rows.probe, has_extra_rows=bool(few_shot))
        tokens_per_row = _tokens_per_row(task, setup)
        has_good_probe = auto.has_good_probe(task, setup, extra_rows.probe, choices, options)
        if choices.get("self_training"):
            choices |= extra_rows.schedule(suggestions, tokens_per_row)
        else:
            usual = auto.schedule(setup, suggestions, tokens_per_row, has_good_probe)
            choices |= supervision.schedule(usual, tokens_per_row)
        choices |= auto.batching(choices["train_batch_size"], suggestions, options, devices)
        choices |= auto.evaluation(task, setup, suggestions, options, devices.cluster.workers, has_good_probe)
        choices |= auto.early_stopping(setup, choices, options)
        task = task.replace(**_task_choices(type(task), options, choices))

    # 4. Hold out rows.
    seen = TrainedRows.of(setup.checkpoint)
    fraction = not_given(options, choices).get("dev_fraction", options.dev_fraction)
    held = _hold_out(task, setup, seen, fraction, options.seed) if fraction else np.zeros(len(setup.rows), bool)
    if fraction and not held.any():
        options = dataclasses.replace(options, **_WITHOUT_DEV, given=options.given | _WITHOUT_DEV.keys())

    # 5. Apply the choices, and log them.
    options, _ = apply_choices(options, choices, run)
    extra_rows.check(options)
    refitting.check(task, extra_rows.probe, options)
    needs = {
        "retrain": options.retrain,
        "refit_head": options.refit_head,
        "calibrate": options.calibrate and not setup.dev,
    }
    if not fraction and any(needs.values()):
        raise InputError(f"--{next(filter(needs.get, needs))} needs held-out rows. Give --dev_fraction.")
    if options.retrain and (goals := task.evaluator.goals):
        raise InputError(
            f"{as_flags(goals)} holds only for the model that the held-out rows measured, and --retrain makes another. "
            "Give --noretrain, in a new run."
        )
    if options.chooses_best and not options.best_metric:
        options = dataclasses.replace(options, best_metric=options.benchmark_metric)
    return Plan(task, options, held, seen, extra_rows, few_shapes=resumed.get("few_shapes", not resumed))


def with_eval_and_accumulation_steps(examples: Examples, options: FineTuningOptions) -> FineTuningOptions:
    """Fills in the two options that depend on the tokenized examples. Neither changes what is learned."""
    if options.eval_steps is None:  # after each epoch, or every few epochs if there are very many
        total, _ = options.steps(len(examples))
        epoch = math.ceil(len(examples) / options.train_batch_size)
        options = dataclasses.replace(options, eval_steps=epoch * math.ceil(total / epoch / _MOST_EVALUATIONS))
    micro_batches = min(
        options.train_batch_size, math.ceil(options.train_batch_size * examples.memory_factor / _SEQUENCES_AT_ONCE)
    )
    if examples.memory_factor > 1 and micro_batches > options.gradient_accumulation_steps:
        log.info(
            f"The examples are long, so this run uses --gradient_accumulation_steps={micro_batches} to save memory."
        )
        options = dataclasses.replace(options, gradient_accumulation_steps=micro_batches)
    return options


def _task_choices(task_class: type[SupervisedTask], options: FineTuningOptions, choices: Choices) -> Choices:
    return {name: value for name, value in not_given(options, choices).items() if name in task_class.options()}


def _tokens_per_row(task: SupervisedTask, setup: TrainingSetup) -> float:
    sample = setup.texts[:: max(1, len(setup.texts) // 500)]
    with quiet():  # any warning about these rows comes when all of them are tokenized
        return task.featurize(sample, setup.checkpoint.require_tokenizer()).lengths.sum() / len(sample)


def _stored_choices(
    task_class: type[SupervisedTask], setup: TrainingSetup, options: FineTuningOptions, run: RunFolder
) -> Choices:
    """Returns what `--auto` chose when the run began, or nothing if it began without `--auto`."""
    choices = run.stored_choices([*task_class.options(), *options.options(), starting_model.FLAG])
    if setup.dev and not_given(options, choices).get("dev_fraction"):
        raise InputError(
            f"The run in {run.path} held out some of its training rows, in place of a dev file. To score it on that "
            "file, use `evaluate`. To train anew with it, add --overwrite."
        )
    if options.benchmark_metric:  # a benchmark's official metric overrides --auto's choice
        choices.pop("best_metric", None)
    if options.given & auto.LENGTH_OPTIONS:  # so that a run that stopped early can go on
        choices.pop("early_stopping_patience", None)
    return choices


def _resumed_task(task_class: type[SupervisedTask], setup: TrainingSetup) -> SupervisedTask | None:
    """Rebuilds a resumed run's task from its saved settings, since an older release may have read labels differently.

    Returns None if no run is resumed, or if the rows do not fit its labels. `RunFolder` then reports the mismatch.
    """
    if not setup.resumed:
        return None
    try:
        task = task_class.for_training(setup)
        task.labels_in(setup.rows)
    except InputError:
        return None
    # A setting that the run's release did not have keeps its default.
    unknown = task.settings().keys() - {*setup.resumed, *setup.settings} if setup.resumed_as(task.name) else set()
    defaults = {field.name: field.default for field in dataclasses.fields(task) if field.name in unknown}
    return task.replace(**fixed_for_run(task, defaults))


def _hold_out(
    task: SupervisedTask, setup: TrainingSetup, trained: TrainedRows, fraction: float, seed: int
) -> np.ndarray:
    seen = trained.contain(task, setup.rows)
    held = holdout.held_out(task, setup.rows, fraction, seed, seen)
    reason = "The rows have too few distinct texts, in each class or group, to hold any out"
    if seen.any():
        log.info(f"{setup.checkpoint.name} was trained on {seen.sum():,} of these rows, so none of those is held out.")
        held &= holdout.has_most_classes(task, setup.rows, held)
        reason = "The rows that are new to the starting model are too few, or lack too many of the classes"
    if not held.any():
        reason = "The starting model was trained on every row" if seen.all() else reason
        log.warning(f"{reason}, so this run has no score. For one, give a dev file.")
    return held
