"""Exports a model, but only after the copy has given the model's own answers."""

import os
import shutil
import tempfile

import numpy as np

from bert_tf import files
from bert_tf.errors import InputError
from bert_tf.model import Model
from bert_tf.progress import log
from bert_tf.serving import saved_model
from bert_tf.tasks.base import Arrays

TOLERANCE = 1e-4


def export(model: Model, folder: str, overwrite: bool = False) -> None:
    if files.list_folder(folder) and not overwrite:
        raise InputError(f"{folder} is not empty. Choose another --output_dir, or add --overwrite.")
    with tempfile.TemporaryDirectory() as scratch:
        saved_model.write(model, scratch)
        inputs = _sample_inputs(model)
        expected, actual = model.task.serve(model.network, inputs), saved_model.load(scratch)(inputs)
        difference = max(float(np.abs(actual[name] - expected[name]).max()) for name in expected)
        if not difference <= TOLERANCE:
            raise InputError(f"The export differs from the model by {difference:.1e}, so it was not written.")
        files.remove(files.join(folder, saved_model.MARKER))
        for path in sorted(files.walk(scratch), key=lambda path: path.endswith(saved_model.MARKER)):
            with files.staged(files.join(folder, os.path.relpath(path, scratch))) as target:
                shutil.move(path, target)
    log.info(f"Wrote {folder}. Reloaded, it differs from the model by at most {difference:.1e}.")


def _sample_inputs(model: Model) -> Arrays:
    length = min(12, model.config.max_position_embeddings)
    mask = (np.arange(length) < np.array([[length], [length // 2]])).astype(np.int32)
    ids = np.random.default_rng(0).integers(model.config.vocab_size, size=mask.shape, dtype=np.int32)
    return {"input_ids": ids * mask, "input_mask": mask, "segment_ids": np.zeros_like(mask)}
