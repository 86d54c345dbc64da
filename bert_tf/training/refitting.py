"""--refit_head: lets the held-out rows count in the saved model, without a second run.

The encoder is fine-tuned once, without those rows. A linear probe on its vectors then gives two heads. One is fitted
without the held-out rows, which score and calibrate it. The other is fitted on all rows, and saved.
"""

import copy
from collections.abc import Sequence

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.resolving import resolve
from bert_tf.checkpoints.weight_names import Weights
from bert_tf.evaluation import calibration
from bert_tf.evaluation.scoring import TokenizedSet, supervised_task
from bert_tf.progress import quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.run_folder import RunFolder


def suits(task: SupervisedTask, probe: Probe) -> bool:
    """Whether the probe fits a new head on its own input and loss, and the held-out rows decide only a temperature."""
    if not probe.can_initialize or probe.problem.link != "softmax" or probe.kept_outputs.any():
        return False
    settings = task.settings()
    is_plain = not (settings.get("class_weights") or settings.get("knowledge_file") or task.evaluator.goals)
    return is_plain and settings.get("long_text") != "windows"


def check(task: SupervisedTask, probe: Probe, options: FineTuningOptions) -> None:
    if options.refit_head and options.retrain:
        raise InputError(
            "--refit_head is the quick alternative to --retrain, so give only one. If the run in --output_dir began "
            "with the other, add --overwrite."
        )
    if options.refit_head and not suits(task, probe):
        raise InputError(
            "--refit_head needs a new classifier on one vector of a bidirectional model, for texts of one class each. "
            "It does not go with --class_weights, --target_precision, --knowledge_file or windows. Drop it."
        )


def refit(
    model: Model, trained_on: Sequence[Row], held_out: TokenizedSet, options: FineTuningOptions, run: RunFolder
) -> tuple[Model, Model]:
    """Saves the final model. Returns it, and the model whose head `held_out` can score."""
    log.info("Fitting the classifier again, without the held-out rows and with them.")
    task, rows = supervised_task(model), [*trained_on, *held_out.rows]
    probe = Probe(task, rows, model.as_checkpoint(), model.devices, options.seed)

    trial_head, final_head = (
        probe.head_weights(task, rows[:count], np.arange(count)) for count in (len(trained_on), len(rows))
    )
    temperature = 1.0
    if options.calibrate:
        outcome = held_out.outcome(_with_head(model, trial_head, temperature))
        temperature = calibration.temperature(task.evaluator.evaluate(*outcome).decisions)
        log.info(f"Calibrated the probabilities, with a temperature of {temperature}.")
    _with_head(model, final_head, temperature).save(run.model_path)
    with quiet():
        final = Model.trained(resolve(run.model_path), model.devices)
    return final, _with_head(model, trial_head, temperature)


def _with_head(model: Model, weights: Weights, temperature: float) -> Model:
    """Assigns the classifier's weights. The result is a new object, since a dev set remembers a model's predictions."""
    model.assign({name: weights[name] / temperature for name in ("classifier.kernel", "classifier.bias")})
    other = copy.copy(model)
    other.task = model.task.replace(temperature=temperature)
    return other
