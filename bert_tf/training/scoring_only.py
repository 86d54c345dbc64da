"""What a fine-tuning command does without --do_train: it scores a trained model, and answers the test rows."""

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distribute.devices import Devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.base import Settings
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.training.evaluation_sets import EvaluationSets
from bert_tf.training.fine_tuning import Outcome
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.run_folder import RunFolder


def score_trained(
    task_class: type[SupervisedTask],
    given: Settings,
    checkpoint: Checkpoint,
    splits: Splits,
    options: FineTuningOptions,
    devices: Devices,
    run: RunFolder,
    predict_batch_size: int = 32,
) -> Outcome:
    """Takes the same arguments as `fine_tune`, since the original's scripts take the same flags for both."""
    task = task_of(checkpoint)
    if not isinstance(task, task_class):
        raise InputError(
            f"{checkpoint.name} was not trained for {task_class.name.replace('_', ' ')}, so its answers would be "
            "random. Add --do_train and --train_file, or name another model."
        )
    fixed = [name for name, option in task.options().items() if option.fixed_for == "model" and name in given]
    for name in fixed:
        if (given[name] or None) != ((trained := getattr(task, name)) or None):  # False, 0 and () all mean off
            raise InputError(
                f"--{name} is {given[name]}, but the model was trained with {trained}. Drop it, or retrain."
            )
    free = {name: value for name, value in given.items() if name not in fixed}
    task = task.with_options(free, splits.dev.get("", []), checkpoint.settings)

    sets = EvaluationSets(task, splits, checkpoint, options.eval_batch_size, predict_batch_size)
    model = Model.trained(checkpoint, devices, task)
    sets.write_scores(run, model, model, options.best_metric)
    thresholds = {name: checkpoint.settings.get(name, value) for name, value in task.evaluator.thresholds.items()}
    return Outcome(model, sets.test, thresholds)
