"""What the dev rows decide after the last step: the temperature of the probabilities, and the task's thresholds."""

from bert_tf import log
from bert_tf.checkpoints.resolving import resolve
from bert_tf.evaluation import calibration
from bert_tf.evaluation.scoring import TokenizedSet, supervised_task
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.run_folder import RunFolder


def calibrate_and_set_thresholds(model: Model, dev: TokenizedSet | None, calibrate: bool, run: RunFolder) -> Model:
    """Calibrates the model and sets its thresholds. A run does so once, as a later dev file may be the test set."""
    calibrate = calibrate and supervised_task(model).temperature == 1
    if dev and (calibrate or not run.record.get("tuned")):
        if calibrate:
            decisions = supervised_task(model).evaluator.evaluate(*dev.outcome(model)).decisions
            model = _with_temperature(model, calibration.temperature(decisions), run)
        _set_thresholds(model, supervised_task(model).evaluator.best_thresholds(*dev.outcome(model)), run)
        run.update(tuned=True)
    return model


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
