"""What is decided after the last step: the temperature of the probabilities, any fitted head, and thresholds."""

import dataclasses
from collections.abc import Mapping, Sequence

from bert_tf import log
from bert_tf.checkpoints.resolving import resolve
from bert_tf.evaluation import calibration
from bert_tf.evaluation.scoring import TokenizedSet, supervised_task
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import Task
from bert_tf.tasks.evaluator import Trained
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.run_folder import RunFolder


def calibrate_and_set_thresholds(
    model: Model,
    dev: TokenizedSet | None,
    calibrate: bool,
    run: RunFolder,
    goals: Mapping[str, float] = {},
    training_rows: Sequence[Row] = (),
) -> Model:
    """Calibrates the model and sets its thresholds.

    A run does so once, or again for other `goals`, as a later dev file may be the test set.
    """
    calibrate = calibrate and supervised_task(model).temperature == 1
    if dev and (calibrate or not run.record.get("tuned") or model.task.replace(**goals) != model.task):
        if calibrate:
            decisions = supervised_task(model).evaluator.evaluate(*dev.outcome(model)).decisions
            model = _with_temperature(model, calibration.temperature(decisions), run)
        task = supervised_task(model).replace(**goals)
        if goals:  # the thresholds may apply to a fitted head's outputs
            model = _with_fitted_head(model, task, training_rows)
        _set_thresholds(model, {**goals, **task.evaluator.best_thresholds(*dev.outcome(model))}, run)
        run.update(tuned=True)
    return model


def add_fitted_head(model: Model, training_rows: Sequence[Row], run: RunFolder) -> Model:
    """Adds any head that the task computes for the final model, and saves the model with it."""
    if (finished := _with_fitted_head(model, supervised_task(model), training_rows)) is not model:
        finished.save(run.model_path)
    return finished


def _with_fitted_head(model: Model, task: SupervisedTask, training_rows: Sequence[Row]) -> Model:
    def run_as(other: Task, examples: Examples) -> Arrays:
        return model.with_task(other).run(examples, 64, "reading the training rows").predictions

    if not (head := task.evaluator.fitted_head(training_rows, model.tokenizer, Trained(run_as, model.weights))):
        return model
    checkpoint = dataclasses.replace(model.as_checkpoint(), read_weights=lambda: model.weights() | head.weights)
    with quiet():
        return Model.trained(checkpoint, model.devices, model.task.replace(**head.settings))


def copy_calibration(tuned: SupervisedTask, model: Model, run: RunFolder) -> Model:
    model = _with_temperature(model, tuned.temperature, run)
    _set_thresholds(model, tuned.evaluator.thresholds, run)
    return model


def _set_thresholds(model: Model, thresholds: dict[str, float], run: RunFolder) -> None:
    if (task := model.task.replace(**thresholds)) != model.task:
        model.task = task
        model.save(run.model_path)


def _with_temperature(model: Model, temperature: float, run: RunFolder) -> Model:
    """Folds the temperature into the output layer's weights, so that every export gives the same probabilities."""
    task = supervised_task(model)
    if temperature == task.temperature:
        return model
    for name in ("kernel", "bias"):
        variable = model.variables[f"{model.network.output_layer}.{name}"]
        variable.assign(variable.numpy() * (task.temperature / temperature))
    model.task = task.replace(temperature=temperature)
    model.save(run.model_path)
    log.info(f"Calibrated the probabilities, with a temperature of {temperature}.")
    with quiet():
        return Model.trained(resolve(run.model_path), model.devices, model.task)
