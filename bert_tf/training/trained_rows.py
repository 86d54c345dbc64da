"""Remembers which rows a run trained on, so that a run which starts from its model is not scored on them.

The run folder keeps a hash of each row's text, with those of the runs that it started from. A model folder has none.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np

from bert_tf import log
from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import RUN_TRAINED_ROWS
from bert_tf.tasks import registry
from bert_tf.tasks.base import task_name
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import SupervisedTask, text_key
from bert_tf.training.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class TrainedRows:
    hashes: np.ndarray
    is_complete: bool  # if not, the model was also fine-tuned on rows that nothing recorded

    @classmethod
    def of(cls, model: Checkpoint) -> Self:
        if model.trained_rows:
            return cls(model.trained_rows["hashes"], bool(model.trained_rows["is_complete"].all()))
        return cls(np.zeros(0, np.int64), not _is_fine_tuned(model))

    def contain(self, task: SupervisedTask, rows: Sequence[Row]) -> np.ndarray:
        return np.isin(_hashes(task, rows), self.hashes) if len(self.hashes) else np.zeros(len(rows), bool)

    def remove_from(self, task: SupervisedTask, rows: list[Row], name: str) -> list[Row]:
        """Returns a dev or test set without these rows. If it has none of them, or no others, it is the same list."""
        seen = self.contain(task, rows)
        if seen.all() or not seen.any():
            return rows
        log.info(f"The starting model was trained on {seen.sum():,} of the {name} rows, so those are not scored.")
        return list(itertools.compress(rows, ~seen))

    def score_caveat(self, task: SupervisedTask, scored: Sequence[list[Row]], model_name: str) -> str | None:
        if any(self.contain(task, rows).any() for rows in scored):
            return f"This is not a held-out score: {model_name} was trained on all of these rows."
        if scored and not self.is_complete:
            return (
                f"This is not known to be a held-out score: {model_name} was fine-tuned already, and nothing records "
                "on which rows. It is too high if those include the scored ones."
            )
        return None

    def add_and_save(self, task: SupervisedTask, rows: Sequence[Row], run: RunFolder) -> None:
        tensors = {"hashes": np.union1d(self.hashes, _hashes(task, rows)), "is_complete": np.array([self.is_complete])}
        tensor_files.write(run.file(RUN_TRAINED_ROWS), tensors)


NO_ROWS = TrainedRows(np.zeros(0, np.int64), is_complete=True)


def _hashes(task: SupervisedTask, rows: Sequence[Row]) -> np.ndarray:
    """Hashes each row's texts. Not its group key, which may stand for a whole document or passage."""
    texts = (text_key(row, task.row_format.fields).encode(errors="replace") for row in rows)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<i8")


def _is_fine_tuned(model: Checkpoint) -> bool:
    """A model with no head counts as pretrained, unless bert-tf has trained its vectors."""
    if model.settings.get("global_step", 0) > 0 and task_name(model.settings) in registry.TASKS:
        return task_name(model.settings) in registry.trainable()
    task = registry.task_of(model)
    return isinstance(task, SupervisedTask) and task.evaluator.has_new_head
