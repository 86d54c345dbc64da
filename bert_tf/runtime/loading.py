"""Loads a stored model on the runtime that it needs, without importing the other runtime."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.onnx_export import CHECKSUM, SHAPE, check_labels
from bert_tf.runtime.onnx_model import OnnxModel
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.base import Task, check_length

if TYPE_CHECKING:
    from bert_tf.distribute.devices import Devices


def trained(
    checkpoint: Checkpoint, task: Task, dtype: str = "float32", devices: "Devices | None" = None, private: bool = False
) -> Runner:
    """Loads the model, by default on one device. A `private` export keeps working if its file is overwritten."""
    if checkpoint.graph:
        return _exported(checkpoint, checkpoint.graph, task, dtype, private)

    with uncollected():
        from bert_tf.distribute.devices import for_serving
        from bert_tf.runtime.model import Model

        return Model.trained(checkpoint, devices or for_serving(dtype), task)


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Pauses garbage collection, which wastes a second on the million objects that importing TensorFlow makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _exported(checkpoint: Checkpoint, path: str, task: Task, dtype: str, private: bool) -> OnnxModel:
    from bert_tf.runtime.onnx_session import Session

    if dtype not in ("float32", "auto"):
        raise InputError(f"{checkpoint.name} is an ONNX export, which runs as it was written. Drop dtype={dtype}.")
    check_length(task, config := checkpoint.require_config())
    session = Session(path, checkpoint.settings.get(CHECKSUM), private)
    check_labels(checkpoint, logits if isinstance(logits := session.widths.get("logits"), int) else None)
    if SHAPE not in checkpoint.settings and (width := session.widths.get("sequence_output")):
        checkpoint = dataclasses.replace(checkpoint, config=dataclasses.replace(config, hidden_size=width))
    return OnnxModel(task, checkpoint, session, session.skips_padding)
