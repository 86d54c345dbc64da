"""The one fine-tuning sequence, which the commands and `bert_tf.fine_tune` both call."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from bert_tf import log, pictures
from bert_tf.batching.inference import Results
from bert_tf.batching.packing import Packer
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.devices import Devices
from bert_tf.model import Model
from bert_tf.tasks import registry
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.examples import Examples, Row, Splits
from bert_tf.training.loop import HeldOut, train
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.summary import describe, describe_problem


class Outcome(NamedTuple):
    model: Model
    tests: dict[str, "TokenizedSet"]  # by suffix; each gives its `answers` and `results`
    stored_thresholds: dict[str, float]  # what the model's folder has, where `model` has any that were given


def fine_tune(
    kind: type[SupervisedTask],
    given: Settings,
    start: Checkpoint,
    splits: Splits,
    options: TrainingOptions,
    devices: Devices,
    run: RunFolder,
    predict_batch_size: int = 32,
) -> Outcome:
    """`given` has those of the task's options that the user chose. Without training rows, `start` is used as it is."""
    # 1. Settle the task.
    tokenizer, dev_rows = start.require_tokenizer(), splits.dev.get("", [])
    if splits.train is None:
        task = registry.trained_task(kind, given, start, dev_rows)
    else:
        start = start.with_first_blocks(options.num_layers)
        task = registry.new_task(kind, given, start, splits.train, dev_rows)

    # 2. Tokenize what is held out, first, so that a fault in it does not waste the run.
    devs, tests = {}, {}
    for suffix, rows in splits.dev.items():
        examples = task.featurize_labelled(rows, tokenizer, training=False)
        describe(f"dev{suffix}", rows, examples, task, tokenizer)
        devs[suffix] = TokenizedSet(rows, examples, options.eval_batch_size, "evaluating")
    for suffix, rows in splits.test.items():
        if rows is splits.dev.get(suffix):  # as in SQuAD, where one pass then serves both
            tests[suffix] = devs[suffix]
        else:
            tests[suffix] = TokenizedSet(rows, task.featurize(rows, tokenizer), predict_batch_size, "predicting")
            describe(f"test{suffix}", rows, tests[suffix].examples, task, tokenizer)

    # 3. Train and save. Tuned thresholds are saved again.
    if splits.train is None:
        model, stored = Model.trained(start, devices, task), start.settings
    else:
        model = _train(task, start, splits.train, devs.get(""), options, devices, run)
        stored = _tune_thresholds(model, devs.get(""), run)
    stored_thresholds = {name: stored.get(name, value) for name, value in task.thresholds.items()}
    model.task = task.replace(**{name: given.get(name, value) for name, value in stored_thresholds.items()})

    # 4. Score. The caller asks `tests` for their answers.
    if devs:
        _write_results(model, devs, run)
    return Outcome(model, tests, stored_thresholds)


class TokenizedSet:
    """Held-out rows. They are tokenized once, and run once for each step of a model."""

    def __init__(self, rows: list[Row], examples: Examples, batch_size: int, label: str) -> None:
        self.rows, self.examples, self._batch_size, self._label = rows, examples, batch_size, label
        self._last: tuple[Model, int, Results] | None = None

    def results(self, model: Model) -> Results:
        if self._last is None or self._last[:2] != (model, model.step):
            self._last = model, model.step, model.run(self.examples, self._batch_size, self._label)
        return self._last[2]

    def answers(self, model: Model) -> list[Row]:
        return model.answers(self.rows, self.examples, self.results(model).readout)

    def evaluate(self, model: Model) -> dict[str, float]:
        results = self.results(model)
        metrics = _task(model).metrics(self.rows, self.examples, results.readout)
        return {"eval_loss": sum(results.losses.values())} | {f"eval_{name}": value for name, value in metrics.items()}


def _train(
    task: SupervisedTask,
    start: Checkpoint,
    rows: list[Row],
    dev: TokenizedSet | None,
    options: TrainingOptions,
    devices: Devices,
    run: RunFolder,
) -> Model:
    tokenizer = start.require_tokenizer()
    examples = task.featurize_labelled(rows, tokenizer, training=True)
    describe("train", rows, examples, task, tokenizer)
    describe_problem(task, rows)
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

    held_out = HeldOut(dev.evaluate, Packer(dev.examples, devices.pack)) if dev else None
    model = train(task, start, Packer(examples, devices.pack), options, devices, run, held_out)
    curves = pictures.learning_curves(run.history, options.best_metric or task.main_metric)
    run.write_result("learning_curves.png", curves)
    return model


def _tune_thresholds(model: Model, dev: TokenizedSet | None, run: RunFolder) -> dict[str, Any]:
    """Returns the settings that the run's model is stored with."""
    if dev and not run.record.get("tuned"):  # once: a later command's dev file may be the test set
        if best := _task(model).best_thresholds(dev.rows, dev.examples, dev.results(model).readout):
            model.task = model.task.replace(**best)
            model.save(run.model_path)
        run.update(tuned=True)
    return model.task.settings()


def _write_results(model: Model, devs: Mapping[str, TokenizedSet], run: RunFolder) -> None:
    """eval_results.txt and the task's reports. A dev set's suffix goes on its metrics and its files."""
    results = _task(model).thresholds | {"global_step": model.step}
    for suffix, dev in devs.items():
        results |= {name + suffix: value for name, value in dev.evaluate(model).items()}
        for name, report in _task(model).reports(dev.rows, dev.examples, dev.results(model).readout).items():
            run.write_result(name.replace(".", f"{suffix}.", 1), report)
    run.write_eval_results(results | {"loss": results["eval_loss"]})  # the original writes it under both names


def _task(model: Model) -> SupervisedTask:
    return cast(SupervisedTask, model.task)
