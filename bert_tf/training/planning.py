"""Settles a run: its task, its options and its held-out rows.

Settings are layered: the defaults, then what `--auto` chooses, then what the user gave. A resumed run does not choose
again, so it ends as it began, even under a later release.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distribute.devices import Devices
from bert_tf.options import fixed_for_run
from bert_tf.progress import quiet
from bert_tf.tasks import registry
from bert_tf.tasks.base import Settings, SupervisedTask, task_name
from bert_tf.tasks.examples import Row
from bert_tf.tasks.facts import WithFacts
from bert_tf.training import auto, holdout, starting_model
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows


class Plan(NamedTuple):
    task: SupervisedTask
    options: FineTuningOptions
    held: np.ndarray  # whether each training row is held out
    probe: Probe


def plan(
    kind: type[SupervisedTask],
    given: Settings,
    start: Checkpoint,
    rows: list[Row],
    dev: list[Row],
    options: FineTuningOptions,
    devices: Devices,
    run: RunFolder,
) -> Plan:
    if dev and options.dev_fraction:
        raise InputError("--dev_fraction holds out rows in place of a dev file, but there is one. Drop either.")
    task_options, resumed = registry.all_options(kind), {} if options.overwrite else run.stored_settings

    # 1. What --auto chooses, or chose when the run began.
    choices, probe = {}, None
    if resumed and options.auto:
        choices = _stored_choices(kind, dev, options, run)
        if not choices and "auto" not in options.given:
            options = dataclasses.replace(options, auto=False)
    if options.auto and not choices:
        choices, probe = _choose(kind, given, start, rows, dev, options, devices)
    run.choices |= choices

    # 2. The user's flags win.
    overruled = {starting_model.CHOICE, *given, *options.given}
    overruled |= {"num_train_epochs"} if "num_train_steps" in options.given else set()
    choices = {name: value for name, value in choices.items() if name not in overruled}
    if choices:
        log.info(f"--auto chose {auto.as_flags(choices)}")
    settings = {name: choices.pop(name) for name in task_options if name in choices} | dict(given)
    task = _resumed_task(kind, settings, start, rows, dev, resumed) or registry.new_task(
        kind, settings, start, rows, dev
    )
    options = dataclasses.replace(options, **choices)
    if options.chooses_best and not options.best_metric:
        options = dataclasses.replace(options, best_metric=options.benchmark_metric)

    # 3. The rows to hold out.
    held = np.zeros(len(rows), bool)
    if options.dev_fraction:
        seen = TrainedRows.of(start).contain(task, rows)
        held = holdout.held_out(task, rows, options.dev_fraction, options.seed, seen)
        if seen.any():
            log.info(f"{start.name} was trained on {seen.sum():,} of these rows, so none of those is held out.")
            held &= holdout.has_most_classes(task, rows, held)
        if not held.any():
            log.warning(f"{_why_none_is_held(seen)}, so this run has no score. For one, give a dev file.")
            off = {"keep_best": False, "best_metric": None, "early_stopping_patience": None}
            options = dataclasses.replace(options, **off, calibrate=False, retrain=False)  # type: ignore[arg-type]
    elif options.retrain or (options.calibrate and not dev):
        raise InputError(f"--{'retrain' if options.retrain else 'calibrate'} needs held-out rows. Give --dev_fraction.")
    return Plan(task, options, held, probe or Probe(task, rows, start, devices, options.seed))


def _choose(
    kind: type[SupervisedTask],
    given: Settings,
    start: Checkpoint,
    rows: list[Row],
    dev: list[Row],
    options: FineTuningOptions,
    devices: Devices,
) -> tuple[auto.Choices, Probe]:
    """Applies the rules of `--auto` in turn, since each needs the task that the earlier ones have shaped."""

    def task_with(settings: Settings) -> SupervisedTask:
        with quiet():  # the final task logs what there is to say
            return registry.new_task(kind, settings, start, rows, dev)

    unwrapped = dict.fromkeys(registry.all_options(kind).keys() - kind.options().keys())
    choices = auto.reading(task_with({**given, **unwrapped}), rows, start, given)
    task = task_with({**choices, **given})

    probe = Probe(task, rows, start, devices, options.seed)
    is_free = not task.reads_layers and not given.keys() & {"layers", "mean_pooling"}
    choices |= auto.head(task, rows, start, probe, is_free)

    sample = rows[:: max(1, len(rows) // 500)]
    with quiet():
        tokens_a_row = task.featurize(sample, start.require_tokenizer()).lengths.sum() / len(sample)
    choices |= auto.schedule(task, rows, start, tokens_a_row) | auto.batching(task, rows, devices, options)
    # Every part of a batch, and every worker, needs a row.
    parts = choices.get("gradient_accumulation_steps", 1), options.gradient_accumulation_steps, devices.cluster.workers
    choices["train_batch_size"] = max(choices["train_batch_size"], *parts)
    return choices | auto.evaluation(task, rows, bool(dev), options, devices.cluster.workers), probe


def _stored_choices(
    kind: type[SupervisedTask], dev: list[Row], options: FineTuningOptions, run: RunFolder
) -> auto.Choices:
    """Empty if the run began without `--auto`."""
    choices = run.stored_choices([*registry.all_options(kind), *options.options(), starting_model.CHOICE])
    if dev and choices.get("dev_fraction") and "dev_fraction" not in options.given:
        raise InputError(
            f"The run in {run.path} held out rows of its own, in place of a dev file. To score it on that file, "
            "use `evaluate`. To train anew with it, add --overwrite."
        )
    if options.benchmark_metric:  # it wins over the rule for lopsided classes
        choices.pop("best_metric", None)
    return choices


def _resumed_task(
    kind: type[SupervisedTask], settings: Settings, start: Checkpoint, rows: list[Row], dev: list[Row], stored: Settings
) -> SupervisedTask | None:
    """The task as the run began it, which may have been under a release that read labels otherwise.

    None if no run of this task is resumed, or if the rows do not fit its labels. The run folder then names the
    difference.
    """
    if not stored or task_name(stored) != kind.name:
        return None
    began = {"labels": stored["labels"]} if stored.get("labels") and "labels" in kind.options() else {}
    began |= {"knowledge_file": ""} if stored.get("knowledge", "") is None and WithFacts in kind.wrappers else {}
    began |= {"binary_labels": stored.get("binary_labels", False)} if hasattr(kind, "binary_labels") else {}
    try:
        task = registry.new_task(kind, {**began, **settings}, start, rows, dev)
        task.labels_in(rows)
    except InputError:
        return None
    # A setting that the run's release did not have keeps its default.
    defaults = fixed_for_run(
        getattr(task, "task", task), {field.name: field.default for field in dataclasses.fields(kind)}
    )
    return task.replace(**{name: value for name, value in defaults.items() if name not in {*stored, *settings}})


def _why_none_is_held(seen: np.ndarray) -> str:
    if seen.all():
        return "The starting model was trained on every row"
    if seen.any():
        return "The rows that are new to the starting model are too few, or lack too many of the classes"
    return "No row can be held out without losing a class or a text"
