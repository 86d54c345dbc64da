"""Asks a teacher about each row once, and keeps its answers in the run folder."""

import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.data.datasets import beir
from bert_tf.distillation.augmenting import MASKED_WORD
from bert_tf.distillation.soft_targets import FOR_HEADS, SoftTargets
from bert_tf.distillation.vectors.soft_targets import ForVectors
from bert_tf.distribute.devices import Devices
from bert_tf.progress import Progress, quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks import registry, starting_models
from bert_tf.tasks.base import Settings, Task
from bert_tf.tasks.examples import Row, Splits
from bert_tf.tasks.retrieval.task import Retrieval

_ROWS_A_FILE, _ROWS_AT_ONCE = 4096, 512
_TENSOR = "lessons"  # the name of the soft targets in a stored file
_MINILM_WIDTH = 384


def split_of(data: Any, purpose: str) -> Any:
    """Returns the data, or a BEIR folder's file for "train", "dev" or "test". A teacher's reader would take "test"."""
    return (isinstance(data, str | os.PathLike) and beir.qrels_of(os.path.expanduser(data), purpose)) or data


def soft_targets_for(task: Task, model_name: str) -> SoftTargets:
    if isinstance(task, Retrieval):
        return ForVectors.of(task)
    if type(task) not in FOR_HEADS:
        raise InputError(
            f"A teacher must give classes, several labels, a number, tags or vectors, but the task of {model_name} is "
            f"{task.name}. Name a model that was trained with `classify`, `tag` or `train_embeddings`, or one like it."
        )
    return FOR_HEADS[type(task)](task)


class Teacher:
    def __init__(self, checkpoint: Checkpoint, labels: Sequence[str] = ()) -> None:
        """`labels` are other names for its classes, in its own order."""
        task, self.checkpoint = registry.task_of(checkpoint), checkpoint
        self.task = soft_targets_for(task, checkpoint.name).teacher
        stored = self.task.settings().get("labels", ())
        if labels and not stored:
            raise InputError(f"{checkpoint.name} has no classes for --labels to name. Drop it.")
        if labels and not len(stored) == len(labels) == len(set(labels)):
            raise InputError(f"--labels must give a name for each of the teacher's classes, in order: {list(stored)}.")
        if set(labels) == set(stored) and tuple(labels) != stored:
            raise InputError(f"--labels would swap the names of the teacher's classes, {list(stored)}. Drop it.")
        if labels and tuple(labels) != stored:
            log.info(f"The teacher's classes {', '.join(stored)} are called {', '.join(labels)}.")
            self.task = self.task.replace(labels=tuple(labels))
        self.targets = soft_targets_for(self.task, checkpoint.name)
        self.model = functools.cache(lambda devices: Model.trained(checkpoint, devices, self.task))
        self._tokenizer = checkpoint.require_tokenizer().with_mask_marker(MASKED_WORD)
        self._used: set[str] = set()

    def set_up(self, given: Settings, splits: Splits) -> None:
        """Adapts the teacher's task to the run's options and rows."""
        self.task = self.targets.teacher_for(given, splits)
        self.targets = dataclasses.replace(self.targets, teacher=self.task)

    def own_student(self, num_layers: int | None) -> Checkpoint | None:
        return self.targets.own_student(self.checkpoint, num_layers)

    def students(self) -> dict[str, str]:
        """Returns the model that a student starts from if there is no `own_student`, for each language."""
        is_small = self.checkpoint.require_config().hidden_size <= _MINILM_WIDTH
        return starting_models.SMALLEST if is_small else starting_models.FOR_VECTORS

    def soft_targets(self, rows: Sequence[Row], folder: str, devices: Devices, batch_size: int) -> list[np.ndarray]:
        """Answers the rows, and caches that in `folder`, in files named by a hash of the teacher and the rows."""
        identity, parts, reused = [self.checkpoint.fingerprint(), self.task.max_seq_length], [], 0
        identity += self.targets.identity()
        progress = Progress("asking the teacher", len(rows))
        for first in range(0, len(rows), _ROWS_A_FILE):
            chunk = rows[first : first + _ROWS_A_FILE]
            key = hashlib.sha256(json.dumps([identity, chunk], default=str).encode()).hexdigest()[:16]
            self._used.add(name := f"{key}.safetensors")
            if _is_readable(path := files.join(folder, name)):
                reused, progress = reused + len(chunk), Progress("asking the teacher", len(rows), first + len(chunk))
            else:
                answers = []
                for start in range(0, len(chunk), _ROWS_AT_ONCE):
                    answers.append(self._answers(chunk[start : start + _ROWS_AT_ONCE], devices, batch_size))
                    progress.update(first + start + _ROWS_AT_ONCE)
                tensor_files.write(path, {_TENSOR: np.concatenate(answers)})
            parts.append(tensor_files.read(path)[_TENSOR].copy())  # a view would keep its file open
        log.info(f"The teacher has answered {len(rows):,} rows{f', {reused:,} of them earlier' if reused else ''}.")
        sizes = [len(row["words"]) if "words" in row else 1 for row in rows]
        return np.split(np.concatenate(parts), np.cumsum(sizes)[:-1])

    def _answers(self, rows: Sequence[Row], devices: Devices, batch_size: int) -> np.ndarray:
        model = self.model(devices)
        with quiet():
            examples = self.targets.teacher_examples(rows, self._tokenizer)
            predictions = model.run(examples, batch_size).predictions
        return np.array(self.targets.from_predictions(examples, predictions, model.tokenizer), np.float32)

    def remove_other_answers(self, folder: str) -> None:
        ours = (name for name in files.list_folder(folder) if re.fullmatch(r"[0-9a-f]{16}\.safetensors", name))
        files.remove_files(folder, [name for name in ours if name not in self._used])


def _is_readable(path: str) -> bool:
    """Answers that were cut short or damaged are asked for again."""
    try:
        return files.exists(path) and _TENSOR in tensor_files.read(path)
    except InputError:
        log.info(f"{path} is damaged, so the teacher answers its rows again.")
        return False
