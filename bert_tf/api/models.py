"""`bert_tf.load` and `bert_tf.fine_tune`."""

import contextlib
import dataclasses
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

from bert_tf import devices, files
from bert_tf.api.options import checked, take
from bert_tf.checkpoints import resolving
from bert_tf.cluster import Cluster
from bert_tf.errors import InputError
from bert_tf.model import Model, task_of
from bert_tf.prediction.predictor import Predictor
from bert_tf.prediction.rows import as_rows
from bert_tf.progress import log, showing
from bert_tf.tasks.base import SupervisedTask
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import TRAINABLE
from bert_tf.text.knowledge import Knowledge
from bert_tf.training import fine_tuning
from bert_tf.training.options import TrainingOptions
from bert_tf.training.run_folder import RunFolder

_FOUND_SETTINGS = ("pairs", "columns", "marker_ids", "knowledge")  # of tasks; the data and the model decide them


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
) -> Predictor:
    """A trained model, from a hub name, a model folder, a run folder or a Google checkpoint."""
    given = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    changes = take(given, {"max_seq_length": int, "null_score_diff_threshold": float})
    batch_size = checked("batch_size", batch_size, int)
    checkpoint = resolving.complete(resolving.resolve(name))
    return Predictor(
        Model.trained(checkpoint, devices.for_serving(), task_of(checkpoint).changed(**changes)), batch_size
    )


def fine_tune(
    name: files.PathLike,
    task: str = "classification",
    *,
    train: Iterable[Mapping[str, Any]],
    dev: Iterable[Mapping[str, Any]] | None = None,
    output_dir: files.PathLike | None = None,
    overwrite: bool = False,
    eval_batch_size: int = 32,
    num_layers: int | None = None,
    verbose: bool = True,
    **options: Any,
) -> Predictor:
    """Fine-tunes a pretrained model on rows such as {"text": ..., "label": ...}, and returns it.

    Args:
        task: "classification", "multi_label", "regression", "relation", "question_answering", "tagging" or
            "multiple_choice".
        output_dir: The run folder. Without one, nothing is kept but what `save` writes.
        num_layers: Keep only the model's first blocks.
        verbose: Show progress on standard error, unless logging is set up to show it.
        options: Named as the commands' flags, such as learning_rate, num_train_epochs or max_seq_length.
    """
    if task not in TRAINABLE:
        raise InputError(f"There is no task {task!r}. Choose one of {', '.join(TRAINABLE)}.")

    for argument, given in (("train", train), ("dev", dev)):
        if isinstance(given, str | os.PathLike):
            raise InputError(f"{argument} is {given!r}. It must be rows. For a file, use the bert-tf command.")

    if Cluster.from_environment().workers > 1:
        raise InputError("TF_CONFIG names several workers, but fine_tune runs on one. Use the bert-tf command.")

    settings = TrainingOptions(**take(options, get_type_hints(TrainingOptions)))
    task_options, device_options = take(options, _task_hints(TRAINABLE[task])), take(options, _device_hints())
    if "knowledge_file" in task_options:
        task_options["knowledge"] = Knowledge.read(task_options.pop("knowledge_file"))
    eval_batch_size, overwrite = checked("eval_batch_size", eval_batch_size, int), checked("overwrite", overwrite, bool)
    num_layers = None if num_layers is None else checked("num_layers", num_layers, int)
    if options:
        raise TypeError(f"fine_tune() has no option {next(iter(options))!r} for {task}.")

    with contextlib.ExitStack() as stack:
        if verbose and not log.isEnabledFor(logging.INFO):
            stack.enter_context(showing(sys.stderr))
        run = RunFolder(output_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        chosen = devices.choose(**device_options)
        start = resolving.complete(resolving.resolve(name)).with_first_blocks(num_layers)
        rows: list[Row] = list(as_rows(train))
        tokenizer = start.require_tokenizer()
        job = TRAINABLE[task].from_rows(rows, **task_options).for_model(start.require_config(), tokenizer)
        dev_set = None if dev is None else fine_tuning.DevSet(job, list(as_rows(dev)), tokenizer, eval_batch_size)
        model = fine_tuning.fine_tune(job, start, rows, dev_set, settings, chosen, run, overwrite)
        if dev_set:
            fine_tuning.write_results(model, {"": dev_set}, run)
        return load(run.model_path)  # as anyone else would get it: in float32, and free of the training devices


def _task_hints(task: type[SupervisedTask]) -> dict[str, Any]:
    """The type of each of a task's options. Two are given in another form than the task keeps them in."""
    hints = {field.name: field.type for field in dataclasses.fields(task)}
    if "class_weights" in hints:
        hints["class_weights"] = Any
    if "knowledge" in hints:
        hints["knowledge_file"] = Any
    return {name: hint for name, hint in hints.items() if name not in _FOUND_SETTINGS}


def _device_hints() -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(devices.choose).items() if name != "return"}
