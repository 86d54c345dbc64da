"""Writes an export, reloads it, and keeps it only if its outputs match the model's."""

import contextlib
import copy
import dataclasses
import errno
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator

import tensorflow as tf

from bert_tf import InputError, files, log
from bert_tf.checkpoints import google, keras_hub, model_folder, resolving, trimming
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.distribute.devices import for_serving
from bert_tf.evaluation.scoring import dev_set
from bert_tf.export import checking, export_folder, extras, litert, onnx, saved_model
from bert_tf.export.text_signature import gets_text_signature
from bert_tf.export.weight_formats import as_plain_bert, load_google, load_keras_hub, write_google, write_keras_hub
from bert_tf.runtime.model import Model
from bert_tf.runtime.onnx_model import Graph, OnnxModel
from bert_tf.tasks.base import Task
from bert_tf.tasks.embedding.task import embedding_of, shortened
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.supervised import SupervisedTask

# Relative errors; see checking.Difference. int8's error grows with depth: 4% at 2 blocks, 11% at 6.
FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-4, 0.5
_ROUNDING = 1e-4  # slack for a metric whose confidence interval has no width, as when a correlation is 1
_TRIMMING_ADVICE = "Give --trim_vocabulary more text that is like the dev rows."


@dataclasses.dataclass(frozen=True)
class Format:
    marker: str  # the file without which no reader opens the export
    write: Callable[..., None]  # (model, folder, **options); it refuses a model that the format cannot hold
    load: Callable[[str], Graph]
    adapt: Callable[[Model], Model] = lambda model: model  # returns the model as the format's runtime runs it
    has_heads: bool = True
    has_pooling: bool = True  # whether it computes a text's vector
    to_int8: Callable[[Model, str], None] | None = None  # replaces the float file


def _load_model_folder(folder: str) -> Graph:
    return checking.runner(Model.trained(resolving.resolve(folder), for_serving()))


FORMATS = {
    "saved_model": Format(saved_model.MARKER, saved_model.write, saved_model.load),
    "litert": Format(litert.MARKER, litert.write, litert.load, to_int8=functools.partial(litert.write, int8=True)),
    "onnx": Format(onnx.MARKER, onnx.write, onnx.load, to_int8=onnx.to_int8),
    "keras_hub": Format(
        keras_hub.CONFIG, write_keras_hub, load_keras_hub, as_plain_bert, has_heads=False, has_pooling=False
    ),
    "google": Format(f"{google.PREFIX}.index", write_google, load_google, as_plain_bert, has_pooling=False),
    "model_folder": Format(model_folder.CONFIG, Model.save, _load_model_folder),
}


def export(
    source: Checkpoint,
    folder: str,
    format_name: str = "saved_model",
    *,
    encoder_only: bool = False,
    dimensions: int | None = None,
    int8: bool = False,
    text_signature: bool | None = None,
    fuse: bool | None = None,
    overwrite: bool = False,
    dev: tuple[SupervisedTask, list[Row]] | None = None,
    vocabulary_sample: Iterable[str] | None = None,
) -> None:
    """The arguments are `bert-tf export`'s flags. `dev` is a task and rows to score the model and the export on."""
    target = FORMATS[format_name]
    export_folder.check_free(folder, source.name, overwrite)
    if advice := extras.missing(format_name):
        raise InputError(f"--format={format_name} needs {advice}")
    whole, source = source, source if vocabulary_sample is None else trimming.trimmed(source, vocabulary_sample)
    task = task_of(source) if target.has_heads and not encoder_only else _encoder(source, target.has_pooling)
    task = shortened(task, dimensions, source.require_config())
    model = Model.trained(source, for_serving(), task)
    if model.network.export_obstacle:
        raise InputError(model.network.export_obstacle)
    if dev:  # the model is scored on vectors of the export's size, so that a difference is the format's alone
        dev = shortened(dev[0], dimensions, model.config), dev[1]
    if dev and dimensions:
        log.info(
            f"Both scores are of {dimensions} dimensions. `evaluate --dimensions --baseline` shows the cut's cost."
        )
    advice = _advice(int8) if whole is source else _TRIMMING_ADVICE + " Or drop --int8." * int8
    compare_scores = _score_comparison(model, whole, source, *dev, advice) if dev else None
    model = target.adapt(model)
    with_text = format_name == "saved_model" and gets_text_signature(model, text_signature)
    options = ({"text_signature": True} if with_text else {}) | ({} if fuse is None else {"fuse": fuse})

    with files.scratch_folder(folder) as scratch, _write_errors(folder), _exact_float32():
        log.info(f"Writing {format_name}, and then checking it.")
        target.write(model, scratch, **options)
        summary = _check(model, target, scratch, with_text=with_text)
        if int8 and target.to_int8:  # after the float file, since a fault could hide within int8's wide tolerance
            target.to_int8(model, scratch)
            summary = _check(model, target, scratch, int8=True)
        if compare_scores:
            compare_scores(target.load(scratch))
        export_folder.publish(scratch, folder, target.marker)
    log.info(f"Wrote {folder}. {summary}")
    if model.network.windows:
        who = "serving_text does that. " if with_text else "bert-tf does that. " if format_name == "onnx" else ""
        log.info(
            f"This model reads a text in windows of {task.max_seq_length} tokens and pools their logits. {who}"
            "A program that passes token ids gets the logits of one window for each row, and must split and pool "
            'as "Long documents" in docs/guides/export.md shows.'
        )


def _score_comparison(
    model: Model, whole: Checkpoint, source: Checkpoint, task: SupervisedTask, rows: list[Row], advice: str
) -> Callable[[Graph], None]:
    """Returns a check of the export's score. It scores the model now, so that bad rows fail before the export.

    `whole` is the model as it is stored, and `source` is the same after any trimming of its vocabulary.
    """
    if any(model.task.settings().get(name) != task.settings().get(name) for name in ("task", "prompt")):
        raise InputError("Without its head, prompt or windows, this export has no score to compare. Drop --dev_file.")
    (model := copy.copy(model) if whole is source else Model.trained(whole, for_serving(), task)).task = task
    dev = dev_set(task, rows, model.tokenizer, 32, "dev")
    before = dev.scores(model)
    if whole is not source:
        task = task.replace(**trimming.id_settings(source))
        dev = dev_set(task, rows, source.require_tokenizer(), 32, "dev, trimmed")

    def compare(graph: Graph) -> None:
        name = before.metric
        after = dev.scores(OnnxModel(task, source, graph)).results
        old, new = before.results[name], after[name]
        log.info(f"{name} on {len(rows):,} rows: {old:.4f} before the export, {new:.4f} after ({new - old:+.4f}).")
        if remark := task.evaluator.remark(after):
            log.info(f"Before the export, {task.evaluator.remark(before.results)}. After it, {remark}.")
        if new < min(old, low := before.results.get(f"{name}_low", -math.inf)) - _ROUNDING:
            raise InputError(
                f"The export's {name} is {new:.4f}, below the model's 95% interval, which starts at {low:.4f}. "
                f"So it was not written. {advice}"
            )

    return compare


@contextlib.contextmanager
def _exact_float32() -> Iterator[None]:
    """Turns off TensorFloat-32, the default on recent GPUs, whose 10-bit mantissa would fail any export's check."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


@contextlib.contextmanager
def _write_errors(folder: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO))
        if cause := next((cause for cause in causes if cause in error.message), None):
            raise OSError(f"{folder} could not be written: {cause}") from error
        raise


def _encoder(source: Checkpoint, has_pooling: bool) -> Task:
    task = embedding_of(task_of(source))
    heads = {name.split(".")[0] for name in source.weights if "." in name} - {"encoder", "dense"}
    if left_out := sorted(heads | ({"dense"} if task.dense_sizes and not has_pooling else set())):
        log.info(f"Exporting the encoder alone. Heads left out: {', '.join(left_out)}.")
    return (task if has_pooling else task.of_encoder()).replace(has_pooler=POOLER in source.weights)


def _check(model: Model, target: Format, folder: str, int8: bool = False, with_text: bool = False) -> str:
    found = checking.compare(model, target.load(folder))
    if int8:  # a few values stray far without harm, so the limit is on the RMS
        measure = f"The relative RMS error is {found.rms_relative:.1%}, and the limit is {INT8_TOLERANCE:.0%}."
        passed = found.rms_relative <= INT8_TOLERANCE
        meaning = "Some predictions may change: --dev_file measures how much your score does."
    else:
        measure = f"The relative error is {found.largest_relative:.1e}, and the limit is {FLOAT_TOLERANCE:.0e}."
        passed = found.largest_relative <= FLOAT_TOLERANCE
        meaning = "An error this small can change a prediction only at a near tie."
    if with_text:
        on_text = saved_model.check_text(model, folder, checking.sample_rows(model))
        measure += f" The text signature differs by {on_text:.1e}."
        passed &= on_text <= FLOAT_TOLERANCE * found.scale
    summary = (
        f"Reloaded and run on a few built-in samples, the export differs from the model by at most {found.largest:.1e} "
        f"in any logit or vector component. {measure}"
    )
    if not passed:
        raise InputError(f"The export failed its check, so it was not written. {summary} {_advice(int8)}")
    return f"{summary} {meaning}"


def _advice(int8: bool) -> str:
    return "Drop --int8." if int8 else "Try the versions in requirements.txt, another --format, or --nofuse."
