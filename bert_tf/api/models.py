"""`bert_tf.fine_tune` and `bert_tf.distill`."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.api.calls import recorded
from bert_tf.api.inputs import Data, labelled, to_predict
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import resolving
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets import label_descriptions as described
from bert_tf.data.datasets.readers import Reader, reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.distillation import distilling
from bert_tf.distillation.teacher import Teacher, split_of
from bert_tf.distribute import devices
from bert_tf.distribute.cluster import Cluster
from bert_tf.distribute.options import DeviceOptions
from bert_tf.interrupts import stopping_on_sigterm
from bert_tf.options import take
from bert_tf.progress import showing
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.registry import trainable
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.knowledge import Knowledge
from bert_tf.training import fine_tuning, starting_model
from bert_tf.training.options import CLASSIFY_OPTIONS, DistillationOptions, FineTuningOptions, TrainingOptions
from bert_tf.training.run_folder import RunFolder


@recorded
def fine_tune(
    name: files.PathLike | Predictor | None = None,
    task: str = "classification",
    *,
    train: Data | str | None = None,
    dev: Data | str | None = None,
    unlabelled: Data | str | None = None,
    label_descriptions: Mapping[str, str] | files.PathLike | None = None,
    output_dir: files.PathLike | None = None,
    overwrite: bool = False,
    eval_batch_size: int = 32,
    num_layers: int | None = None,
    verbose: bool = True,
    **options: Any,
) -> Predictor:
    """Fine-tunes a pretrained model on labelled rows.

    Args:
        name: A name that `load` takes, or a loaded model. By default, a model that suits the task and the language.
        task: "classification", "multi_label", "regression", "relation", "question_answering", "tagging",
            "multiple_choice" or "embedding".
        train, dev: Rows such as {"text": ..., "label": ...}, a DataFrame, or a file that the task's command reads.
        unlabelled: For classification, texts with no label, or a file's path. With these and `labels`, or with
            `label_descriptions`, there need be no `train`.
        label_descriptions: For classification, what each class is about, by its label.
        output_dir: The run folder. Without one, nothing stays on disk unless you call `save`.
        overwrite: Whether to replace the run in `output_dir`.
        eval_batch_size: The batch size for evaluation.
        num_layers: Keep only this many layers, from the first.
        verbose: Whether to show progress on standard error, if logging does not already.
        options: The command's flags, such as `learning_rate` or `num_train_epochs`. The others are chosen from the
            model and the data, unless `auto=False`.

    Returns:
        The trained model, as from `load`.

    >>> model = bert_tf.fine_tune("google-bert/bert-base-uncased", train="train.csv", dev="dev.csv")
    """
    if not (task_class := trainable().get(task)):
        raise InputError(f"There is no task {task!r}. Choose one of {', '.join(trainable())}.")

    options |= {"overwrite": overwrite, "eval_batch_size": eval_batch_size, "num_layers": num_layers}
    given = take(options, FineTuningOptions.options())
    training = FineTuningOptions(**given, given=frozenset(given))
    task_options, device_options, table_options = _other_options("fine_tune", options, task_class)

    with showing_progress(verbose):
        check_free(output_dir, training)
        labels = [str(label) for label in task_options.get("labels", ())]
        descriptions = described.read(label_descriptions, labels, table_options) if label_descriptions else {}
        reader = reader_for(task_class, table_options, labels)
        train_rows = [] if train is None else labelled("train", train, reader)
        task_options |= reader.task_settings()
        dev_sets = {} if dev is None else {"": labelled("dev", dev, reader)}
        splits = Splits(train_rows, dev_sets, {}, _unlabelled(unlabelled, reader), descriptions)
        if not (train_rows or splits.unlabelled or descriptions):
            raise InputError("There is no text to learn from. Give some rows to train on.")
        with run_folder(output_dir, device_options) as (run, placement):
            if name is None:
                _require_auto(training)
                name = starting_model.choose_for(task_class, splits, placement.kind != "CPU", run, training.overwrite)
            outcome = fine_tuning.fine_tune(
                task_class, task_options, _checkpoint(name), splits, training, placement, run
            )
            return loaded(run, outcome.model)


@recorded
def distill(
    teacher: files.PathLike | Predictor,
    student: files.PathLike | Predictor | None = None,
    *,
    unlabelled: Data | str | None = None,
    train: Data | str | None = None,
    dev: Data | str | None = None,
    trim_vocabulary: files.PathLike | Iterable[files.PathLike | Mapping[str, Any]] | None = None,
    output_dir: files.PathLike | None = None,
    verbose: bool = True,
    **options: Any,
) -> Predictor:
    """Trains a small student model on a teacher's soft targets.

    Args:
        teacher: A model for classification, multi-label classification, regression, tagging or embeddings.
        student: The pretrained model to start from. By default, a small one for the text's language or, for an
            embedding model, half of the teacher's own blocks.
        unlabelled: Rows as for `predict`, or a file's path.
        train, dev: Labelled rows, if there are any, as for `fine_tune`. An embedding model takes their texts.
        trim_vocabulary: Text as `pretrain` takes it. The student keeps only the tokens that such text needs.
        output_dir, verbose: As for `fine_tune`.
        options: The options of `fine_tune`, and `augment`. `labels` renames the teacher's classes.

    Returns:
        The trained student, as from `load`.

    >>> student = bert_tf.distill("run", "google/bert_uncased_L-2_H-128_A-2", unlabelled="texts.txt")
    """
    from bert_tf.api.pretraining import sample_texts  # here, since that module imports this one

    given = take(options, DistillationOptions.options())
    if refused := given.keys() & {"retrain", "probe", *CLASSIFY_OPTIONS}:
        raise TypeError(f"distill() has no option {refused.pop()!r}.")
    training = DistillationOptions(**given, given=frozenset(given))
    labels = take(options, {"labels": Classification.options()["labels"]}).get("labels", ())

    with showing_progress(verbose):
        check_free(output_dir, training)
        taught_by = Teacher(_checkpoint(teacher), list(map(str, labels)))
        task_options, device_options, table_options = _other_options("distill", options, type(taught_by.task))
        reader = reader_for(taught_by.task, table_options)
        data = (("train", train), ("dev", dev))
        rows = {name: labelled(name, split_of(v, name), reader) for name, v in data if v is not None}
        splits = Splits(rows.get("train"), {"": rows["dev"]} if "dev" in rows else {}, {})
        texts = _unlabelled(unlabelled, reader)
        sample = None if trim_vocabulary is None else sample_texts("trim_vocabulary", trim_vocabulary, table_options)
        with run_folder(output_dir, device_options) as (run, placement):
            if student is not None:
                start = _checkpoint(student)
            else:
                _require_auto(training)
                all_rows = [*texts, *rows.get("train", ())]
                start = taught_by.own_student(training.num_layers) or _checkpoint(
                    starting_model.choose(taught_by.students(), all_rows, run, training.overwrite)
                )
            outcome = distilling.distill(
                taught_by, task_options, start, texts, splits, training, placement, run, vocabulary_sample=sample
            )
            return loaded(run, outcome.model)


def _other_options(
    function: str, options: dict[str, Any], task_class: type[SupervisedTask]
) -> tuple[dict[str, Any], dict[str, Any], TableOptions]:
    """Takes the task's, the devices' and the tables' options out of `options`, and refuses any that are left."""
    if Cluster.from_environment().workers > 1:
        raise InputError(f"TF_CONFIG names several workers, but {function} runs on one. Use the bert-tf command.")
    task_options, device_options = take(options, task_class.options()), take(options, DeviceOptions.options())
    table_options = TableOptions(**take(options, TableOptions.options()))
    if options:
        raise TypeError(f"{function}() has no option {next(iter(options))!r} for {task_class.name}.")
    if task_options.get("knowledge_file"):
        task_options["knowledge_file"] = Knowledge.read(task_options["knowledge_file"], table_options.encoding)
    return task_options, device_options, table_options


def check_free(output_dir: files.PathLike | None, options: TrainingOptions) -> None:
    if output_dir:
        RunFolder(output_dir).check_free(training=True, overwrite=options.overwrite)


def _unlabelled(data: Data | str | None, reader: Reader) -> list[Row]:
    source = reader.options.open(os.path.expanduser(data)) if isinstance(data, str) else data
    return [] if source is None else list(to_predict(source, reader))


def _require_auto(options: FineTuningOptions) -> None:
    if not options.auto:
        raise InputError("With auto=False, no model is chosen for you. Name the one to start from.")


def _checkpoint(name: files.PathLike | Predictor) -> Checkpoint:
    return name._checkpoint() if isinstance(name, Predictor) else resolving.complete(resolving.resolve(name))


def loaded(run: RunFolder, model: Model) -> Predictor:
    """Loads the saved model, as any other program would get it: in float32, and without the training devices."""
    return Predictor(Model.trained(resolving.resolve(run.model_path), devices.for_serving(), model.task))


@contextlib.contextmanager
def run_folder(
    output_dir: files.PathLike | None, device_options: dict[str, Any]
) -> Iterator[tuple[RunFolder, devices.Devices]]:
    with stopping_on_sigterm(), contextlib.ExitStack() as stack:
        run = RunFolder(output_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(run.held())
        placement = devices.choose(**device_options)
        if placement.cluster.workers > 1:
            raise InputError("This TPU has several hosts, but a Python call runs on one. Use the bert-tf command.")
        placement.check_reachable("output_dir", run.path)
        yield run, placement


@contextlib.contextmanager
def showing_progress(verbose: bool) -> Iterator[None]:
    try:
        with showing(sys.stderr) if verbose and not log.isEnabledFor(logging.INFO) else contextlib.nullcontext():
            yield
    except InputError as error:
        if " --" in str(error):
            error.add_note("In Python, a flag is a keyword of the same name, and --problem is task.")
        raise
