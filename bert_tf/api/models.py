"""`bert_tf.load` and `bert_tf.fine_tune`."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, devices, files, log
from bert_tf.api.inputs import Data, labelled
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import resolving
from bert_tf.cluster import Cluster
from bert_tf.device_options import SERVING_DTYPE, DeviceOptions
from bert_tf.interrupts import stopping_on_sigterm
from bert_tf.model import Model
from bert_tf.options import Option, take
from bert_tf.progress import showing
from bert_tf.tasks.base import Task
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.registry import all_options, task_of, trainable
from bert_tf.text.knowledge import Knowledge
from bert_tf.training import fine_tuning
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.run_folder import RunFolder
from data_prep.datasets.readers import reader_for
from data_prep.tables.options import TableOptions

_LOAD_OPTIONS = {
    "max_seq_length": Task.options()["max_seq_length"],
    "null_score_diff_threshold": QuestionAnswering.options()["null_score_diff_threshold"],
}
_BATCH_SIZE = Option("batch_size", int, 32, "Examples in a step.", at_least=1)


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
    dtype: str = "float32",
) -> Predictor:
    """A trained model, from a hub name, a model folder, a run folder or a Google checkpoint."""
    given = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    given, batch_size = take(given, _LOAD_OPTIONS), _BATCH_SIZE.from_python(batch_size)
    chosen = devices.for_serving(SERVING_DTYPE.from_python(dtype))
    checkpoint = resolving.complete(resolving.resolve(name))
    return Predictor(Model.trained(checkpoint, chosen, task_of(checkpoint, **given)), batch_size)


def fine_tune(
    name: files.PathLike | Predictor,
    task: str = "classification",
    *,
    train: Data | str,
    dev: Data | str | None = None,
    output_dir: files.PathLike | None = None,
    overwrite: bool = False,
    eval_batch_size: int = 32,
    num_layers: int | None = None,
    verbose: bool = True,
    **options: Any,
) -> Predictor:
    """Fine-tunes a pretrained model on rows such as {"text": ..., "label": ...}, and returns it.

    Args:
        name: What `load` takes, or what it gave.
        train: Rows, a DataFrame, or the path of any file that the task's command reads. Likewise `dev`.
        task: "classification", "multi_label", "regression", "relation", "question_answering", "tagging" or
            "multiple_choice".
        output_dir: The run folder. Without one, nothing is kept but what `save` writes.
        num_layers: Keep only the model's first blocks.
        verbose: Show progress on standard error, unless logging is set up to show it.
        options: Named as the commands' flags, such as learning_rate, num_train_epochs or max_seq_length.
    """
    if task not in (kinds := trainable()):
        raise InputError(f"There is no task {task!r}. Choose one of {', '.join(kinds)}.")

    if Cluster.from_environment().workers > 1:
        raise InputError("TF_CONFIG names several workers, but fine_tune runs on one. Use the bert-tf command.")

    options |= {"overwrite": overwrite, "eval_batch_size": eval_batch_size, "num_layers": num_layers}
    given = take(options, FineTuningOptions.options())
    training = FineTuningOptions(**given, given=frozenset(given))
    task_options, device_options = take(options, all_options(kinds[task])), take(options, DeviceOptions.options())
    table_options = TableOptions(**take(options, TableOptions.options()))
    if options:
        raise TypeError(f"fine_tune() has no option {next(iter(options))!r} for {task}.")
    if "knowledge_file" in task_options:
        task_options["knowledge_file"] = Knowledge.read(task_options["knowledge_file"], table_options.encoding)

    with contextlib.ExitStack() as stack, _flags_explained():
        if verbose and not log.isEnabledFor(logging.INFO):
            stack.enter_context(showing(sys.stderr))
        reader = reader_for(task, table_options, [str(label) for label in task_options.get("labels", ())])
        train_rows = labelled("train", train, task, reader, table_options)
        task_options |= reader.task_settings()
        splits = Splits(train_rows, {} if dev is None else {"": labelled("dev", dev, task, reader, table_options)}, {})
        stack.enter_context(stopping_on_sigterm())
        run = RunFolder(output_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(run.held())
        chosen = devices.choose(**device_options)
        chosen.check_reachable("output_dir", run.path)
        start = name._checkpoint() if isinstance(name, Predictor) else resolving.complete(resolving.resolve(name))
        model = fine_tuning.fine_tune(kinds[task], task_options, start, splits, training, chosen, run).model
        # Loaded again, as anyone else would get it: in float32, and free of the training devices.
        return Predictor(Model.trained(resolving.resolve(run.model_path), devices.for_serving(), model.task))


@contextlib.contextmanager
def _flags_explained() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if " --" in str(error):
            error.add_note("In fine_tune, a flag is a keyword of the same name, and --problem is task.")
        raise
