"""The one fine-tuning sequence, which the commands and `bert_tf.fine_tune` both call."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import resolve, saved_steps
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute.devices import Devices
from bert_tf.evaluation import calibration, plots
from bert_tf.evaluation.scoring import TokenizedSet, dev_set, json_lines, supervised
from bert_tf.evaluation.summary import describe, describe_problem
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks import registry
from bert_tf.tasks.base import Settings, SupervisedTask, task_name
from bert_tf.tasks.examples import Row, Splits
from bert_tf.text.base import BaseTokenizer
from bert_tf.training import advice, planning, results
from bert_tf.training.loop import HeldOut, train
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows


class Outcome(NamedTuple):
    model: Model
    tests: dict[str, TokenizedSet]  # by suffix; each gives its `answers` and `results`
    stored_thresholds: dict[str, float]  # what the model's folder has, where `model` has any that were given


def fine_tune(
    kind: type[SupervisedTask],
    given: Settings,
    start: Checkpoint,
    splits: Splits,
    options: FineTuningOptions,
    devices: Devices,
    run: RunFolder,
    predict_batch_size: int = 32,
) -> Outcome:
    """`given` has those of the task's options that the user chose. Without training rows, `start` is used as it is."""
    # 1. Settle the task, the options and the rows to hold out.
    tokenizer, dev_rows, rows = start.require_tokenizer(), dict(splits.dev), splits.train or []
    if splits.train is None:
        task = registry.trained_task(kind, given, start, dev_rows.get("", []))
    else:
        start = start.with_first_blocks(options.num_layers)
        began_as = {} if options.overwrite else run.stored_settings
        if not began_as or task_name(began_as) != kind.name:
            kind = kind.for_checkpoint(start, rows, given)
        task, options, held, probe = planning.plan(
            kind, given, start, rows, dev_rows.get("", []), options, devices, run
        )
        if held.any():  # each with its number in the training file, for the reports
            dev_rows[""] = [rows[index] | {"row": index + 1} for index in np.flatnonzero(held).tolist()]
    seen = TrainedRows.of(start) if splits.train else TrainedRows.none()
    dev_rows = {end: seen.without_these(task, own, f"dev{end}") or own for end, own in dev_rows.items()}

    # 2. Tokenize what is held out, first, so that a fault in it does not waste the run.
    devs = {end: dev_set(task, own, tokenizer, options.eval_batch_size, f"dev{end}") for end, own in dev_rows.items()}
    shared = {end: devs[end] for end, own in splits.test.items() if own is dev_rows.get(end)}  # as in SQuAD
    tests = {
        end: _test_set(task, own, tokenizer, predict_batch_size, f"test{end}")
        for end, own in splits.test.items()
        if end not in shared
    }

    # 3. Train, calibrate, tune thresholds and save. `scored` is the model that has not seen the dev rows.
    notes, curves, before = [], None, {}
    if splits.train is None:
        model = scored = Model.trained(start, devices, task)
        stored = start.settings
    else:
        describe_problem(task, rows)
        if task.answers_untrained and "" in devs:
            before = _before_training(task, start, devs[""], devices, options.seed)
        trainer = _Trainer(task, start, seen, rows, probe, devices)
        model, scored, history = trainer.run(options, held, devs.get(""), run)
        stored, notes = model.task.settings(), _caveats(options, int(held.sum()), scored is not model)
        run.write_result(
            "learning_curves.png", curves := plots.learning_curves(history, options.best_metric or task.main_metric)
        )
        if options.auto and task.link and not task.is_taught:
            run.write_result("suspects.jsonl", json_lines(suspects := probe.suspects()))
            caveat = "" if probe.beats_guessing else " Trust it little: its probe is not shown to beat guessing here."
            log.info(f"Wrote {run.file('suspects.jsonl')}: {len(suspects):,} rows whose label may be wrong.{caveat}")
    stored_thresholds = {name: stored.get(name, value) for name, value in task.thresholds.items()}
    for own in (model, scored):
        chosen = {name: given.get(name, value) for name, value in stored_thresholds.items()}
        own.task = task.replace(temperature=supervised(own).temperature, **chosen)

    # 4. Score. The caller asks `tests` for their answers.
    scored_tests = {end: _unseen_test_set(own, seen, task, tokenizer, f"test{end}") for end, own in tests.items()}
    on_tests = results.test_scores(model, scored_tests, options.best_metric)
    doubt = seen.score_caveat(task, [own.rows for own in (devs | scored_tests).values() if own.labelled], start.name)
    others = on_tests | before | {"global_step": model.step} | ({"held_out": 0} if doubt else {})
    notes = [doubt, *notes] if doubt else notes
    assessment = results.write(
        run, scored, devs, options.best_metric, others if devs or on_tests else {}, curves, notes
    )
    if scored is not model:
        log.info(notes[bool(doubt)])
    if doubt:
        log.warning(doubt)
    if splits.train is not None and (warning := advice.on_run(assessment, history, options, model.config)):
        log.warning(warning)
    return Outcome(model, shared | tests, stored_thresholds)


def _before_training(
    task: SupervisedTask, start: Checkpoint, dev: TokenizedSet, devices: Devices, seed: int
) -> dict[str, float]:
    with quiet():
        model = Model.to_train(task, start, devices.alone(), seed)
    scores = dev.evaluate(model)
    log.info("before training:  " + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
    return {f"{name}_before": value for name, value in scores.items()}


def _test_set(task: SupervisedTask, rows: list[Row], tokenizer: BaseTokenizer, size: int, name: str) -> TokenizedSet:
    examples, labelled = task.featurize(rows, tokenizer), None
    describe(name, rows, examples, task, tokenizer)
    if all(map(task.is_labelled, rows)):
        try:
            with quiet():
                labelled = task.featurize_labelled(rows, tokenizer, training=False)
        except InputError as error:  # they may be placeholders
            log.info(f"The {name} rows are not scored. {error}")
    if labelled and task.has_placeholders(rows, labelled):
        log.info(f"The {name} rows are not scored: their labels look like placeholders. `evaluate` would score them.")
        labelled = None
    return TokenizedSet(rows, examples, size, labelled)


def _unseen_test_set(
    test: TokenizedSet, seen: TrainedRows, task: SupervisedTask, tokenizer: BaseTokenizer, name: str
) -> TokenizedSet:
    """The test rows to score. All of them are still answered."""
    rows = seen.without_these(task, test.rows, name) if test.labelled else test.rows
    return test if rows is test.rows or not rows else dev_set(task, rows, tokenizer, 32, name)


def _caveats(options: FineTuningOptions, held: int, retrained: bool) -> list[str]:
    notes = {
        f"The score is of a model trained without {held:,} of the rows. The saved model was then trained on all "
        "rows, and is likely a little better.": retrained,
        f"These {held:,} rows of the training file were left out of this run's training.": held and not retrained,
        "These rows also chose the best step or the calibration, which flatters the score a little.": (
            options.chooses_best or options.calibrate
        ),
    }
    return [note for note, applies in notes.items() if applies]


@dataclasses.dataclass
class _Trainer:
    task: SupervisedTask
    start: Checkpoint
    seen: TrainedRows  # by `start`
    rows: list[Row]
    probe: planning.Probe
    devices: Devices

    def run(
        self, options: FineTuningOptions, held: np.ndarray, dev: TokenizedSet | None, run: RunFolder
    ) -> tuple[Model, Model, list[dict]]:
        """The final model, the one that `dev` can score, and the latter's history."""
        if not (options.retrain and dev):
            model = _tuned(self._train(options, ~held, dev, run), dev, options.calibrate, run)
            return model, model, run.history

        if self.devices.cluster.workers > 1:
            raise InputError("--retrain runs on one machine. Add --noretrain, or give a dev file.")
        if self.start.weights and run.owns(self.start.name):
            raise InputError(f"--init_checkpoint lies in --output_dir={run.path}. Choose a new --output_dir.")
        run.make_room(options.overwrite)
        trial, options = run.trial(), dataclasses.replace(options, overwrite=False)
        if run.has_model and not trial.has_model:
            raise InputError(f"{run.path} holds another run. Choose a new --output_dir, or add --overwrite.")
        scored, last = self._train(options, ~held, dev, trial), trial.record["total_steps"]
        if scored.step < last and _ended_as_well(scored, trial, options.best_metric, len(dev.rows)):
            # The temperature and the thresholds must suit a model that has trained as long as the final one.
            log.info("The last step is as good, within noise, so it is the one that is scored.")
            trial.restore_step(scored, last)
            scored.save(trial.model_path)
        scored = _tuned(scored, dev, options.calibrate, trial)

        log.info("Training again, on all rows.")
        if scored.step < last:
            steps = min(round(scored.step / (1 - held.mean())), options.num_train_steps or math.inf)
            options = dataclasses.replace(options, num_train_steps=max([int(steps), *saved_steps(run.path)]))
            log.info(f"Longer training did not help, so this time it is --num_train_steps={options.num_train_steps}.")
        options = dataclasses.replace(options, keep_best=False, best_metric=None, early_stopping_patience=None)
        model, tuned = self._train(options, np.ones_like(held), None, run), supervised(scored)
        model = _with_temperature(model, tuned.temperature, run)
        if supervised(model).thresholds != tuned.thresholds:
            model.task = model.task.replace(**tuned.thresholds)
            model.save(run.model_path)
        return model, scored, trial.history

    def _train(self, options: FineTuningOptions, chosen: np.ndarray, dev: TokenizedSet | None, run: RunFolder) -> Model:
        task, start, devices = self.task, self.start, self.devices
        rows, tokenizer = list(itertools.compress(self.rows, chosen)), start.require_tokenizer()
        examples = task.featurize_labelled(rows, tokenizer, training=True)
        describe("train", rows, examples, task, tokenizer)
        examples.check_segments(start.require_config().type_vocab_size)
        # A run that took its rows as they came, as `bert_tf.fine_tune` did in 0.1.0, must go on in that order.
        if options.overwrite or not run.was_trained_on(examples.fingerprint()):
            examples = task.in_training_order(rows, examples)
        if not start.weights:
            log.warning("Training from random weights. To fine-tune a pretrained model, give --init_checkpoint.")
        if options.eval_steps is None:  # after each epoch, but not so often that a tiny set does little else
            total, _ = options.steps(len(examples))
            epoch = math.ceil(len(examples) / options.train_batch_size)
            options = dataclasses.replace(options, eval_steps=epoch * math.ceil(total / epoch / 50))
        if (windows := task.rows_per_example(examples)) > 1:  # parts of about 32 rows
            parts = min(options.train_batch_size, math.ceil(options.train_batch_size * windows / 32))
            options = dataclasses.replace(
                options, gradient_accumulation_steps=max(options.gradient_accumulation_steps, parts)
            )

        held_out = HeldOut(dev.evaluate, Packer(dev.examples, devices.pack), task.main_metric) if dev else None

        def first_weights(_: Model) -> Weights:
            return self.probe.first_weights(task, chosen) if options.probe else {}

        source = Packer(examples, devices.pack, group_by_length=options.group_by_length)
        model = train(task, start, source, options, devices, run, held_out, first_weights)
        self.seen.write_with(task, rows, run)
        return model


def _ended_as_well(best: Model, run: RunFolder, metric: str | None, rows: int) -> bool:
    """Whether the run went to its end, and scored there within a standard error of its best."""
    scores = {row["step"]: row[metric or best.task.main_metric] for row in run.history if row["split"] == "eval"}
    unit = scores[best.step] if (metric or "").endswith(("_mae", "_rmse")) else 1  # in the targets' units
    return abs(scores[best.step] - scores.get(run.record["total_steps"], math.inf)) <= 0.5 * unit / math.sqrt(rows)


def _tuned(model: Model, dev: TokenizedSet | None, calibrate: bool, run: RunFolder) -> Model:
    """Calibrated and with its thresholds set. That is done once: a later command's dev file may be the test set."""
    calibrate = calibrate and supervised(model).temperature == 1
    if dev and (calibrate or not run.record.get("tuned")):
        if calibrate:
            decisions = supervised(model).judge(*dev.outcome(model)).decisions
            model = _with_temperature(model, calibration.temperature(decisions), run)
        if best := supervised(model).best_thresholds(*dev.outcome(model)):
            model.task = model.task.replace(**best)
            model.save(run.model_path)
        run.update(tuned=True)
    return model


def _with_temperature(model: Model, temperature: float, run: RunFolder) -> Model:
    """It goes into the output layer's weights, so that every export gives the same probabilities."""
    task = supervised(model)
    if temperature == task.temperature:
        return model
    for name in ("kernel", "bias"):
        variable = model.variables[f"{task.output_layer}.{name}"]
        variable.assign(variable.numpy() * (task.temperature / temperature))
    model.task = task.replace(temperature=temperature)
    model.save(run.model_path)
    log.info(f"Calibrated the probabilities, with a temperature of {temperature}.")
    with quiet():
        return Model.trained(resolve(run.model_path), model.devices, model.task)
