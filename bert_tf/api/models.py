"""`bert_tf.load` and `bert_tf.fine_tune`."""

import contextlib
import dataclasses
import logging
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf import devices, files
from bert_tf.checkpoints import finding
from bert_tf.cluster import Cluster
from bert_tf.errors import InputError
from bert_tf.model import Model, task_of
from bert_tf.progress import log, showing
from bert_tf.serving.predictor import Predictor
from bert_tf.serving.rows import as_rows
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import TRAINABLE
from bert_tf.text.knowledge import Knowledge
from bert_tf.training import fine_tuning
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.settings import Settings, checked_number

_DEVICE_OPTIONS = (
    "distribution_strategy",
    "tpu",
    "tpu_zone",
    "gcp_project",
    "num_cpu_replicas",
    "dtype",
    "xla",
    "pack",
)
_FOUND_SETTINGS = {"pairs", "columns", "marker_ids", "knowledge"}  # of tasks; the data and the model decide them


def load(
    name: files.PathLike,
    *,
    max_seq_length: int | None = None,
    null_score_diff_threshold: float | None = None,
    batch_size: int = 32,
) -> Predictor:
    """A trained model, from a hub name, a model folder, a run folder or a Google checkpoint."""
    batch_size = checked_number("batch_size", batch_size, int)
    checkpoint = finding.complete(finding.find(name))
    changes = {"max_seq_length": max_seq_length, "null_score_diff_threshold": null_score_diff_threshold}
    task = task_of(checkpoint).changed(**{key: value for key, value in changes.items() if value is not None})
    return Predictor(Model.trained(checkpoint, devices.for_serving(), task), batch_size)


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

    if Cluster.from_environment().workers > 1:
        raise InputError("TF_CONFIG names several workers, but fine_tune runs on one. Use the bert-tf command.")

    def take(names: Iterable[str]) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    settings = Settings(**take(field.name for field in dataclasses.fields(Settings)))
    eval_batch_size = checked_number("eval_batch_size", eval_batch_size, int)
    task_options = take({field.name for field in dataclasses.fields(TRAINABLE[task])} - _FOUND_SETTINGS)
    device_options = take(_DEVICE_OPTIONS)
    if "knowledge_file" in options and hasattr(TRAINABLE[task], "knowledge"):
        task_options["knowledge"] = Knowledge.read(options.pop("knowledge_file"))
    if options:
        raise TypeError(f"fine_tune() has no option {next(iter(options))!r} for {task}.")

    with contextlib.ExitStack() as stack:
        if verbose and not log.isEnabledFor(logging.INFO):
            stack.enter_context(showing(sys.stderr))
        run = RunFolder(output_dir or stack.enter_context(tempfile.TemporaryDirectory()))
        chosen = devices.choose(**device_options)
        start = finding.complete(finding.find(name)).with_first_blocks(num_layers)
        rows: list[Row] = list(as_rows(train))
        tokenizer = start.require_tokenizer()
        job = TRAINABLE[task].from_rows(rows, **task_options).for_model(start.require_config(), tokenizer)
        dev_set = None if dev is None else fine_tuning.DevSet(job, list(as_rows(dev)), tokenizer, eval_batch_size)
        model = fine_tuning.fine_tune(job, start, rows, dev_set, settings, chosen, run, overwrite)
        if dev_set:
            fine_tuning.write_results(model, {"": dev_set}, run)
        return load(run.model_path)  # as anyone else would get it: in float32, and free of the training devices
