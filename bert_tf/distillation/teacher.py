"""Asks a teacher about each row once, and keeps its answers in the run folder."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.distillation.augmenting import with_masks
from bert_tf.distribute.devices import Devices
from bert_tf.progress import Progress, quiet
from bert_tf.runtime.model import Model
from bert_tf.tasks import registry
from bert_tf.tasks.distillation.task import student_for
from bert_tf.tasks.examples import Row

_ROWS_A_FILE, _ROWS_AT_ONCE = 4096, 512


class Teacher:
    def __init__(self, checkpoint: Checkpoint, labels: Sequence[str] = ()) -> None:
        """`labels` are other names for its classes, in its own order."""
        task, self.checkpoint = registry.task_of(checkpoint), checkpoint
        self.student, self.task = student_for(task.name, checkpoint.name), registry.task_to_evaluate(task)
        own = self.task.settings().get("labels", ())
        if labels and not len(own) == len(labels) == len(set(labels)):
            raise InputError(f"--labels must give a name for each of the teacher's classes, in order: {list(own)}.")
        if set(labels) == set(own) and tuple(labels) != own:
            raise InputError(f"--labels would swap the names of the teacher's classes, {list(own)}. Drop it.")
        if labels and tuple(labels) != own:
            log.info(f"The teacher's classes {', '.join(own)} are called {', '.join(labels)}.")
            self.task = self.task.replace(labels=tuple(labels))
        self.model = functools.cache(lambda devices: Model.trained(checkpoint, devices, self.task))
        self._tokenizer = with_masks(checkpoint.require_tokenizer())
        self._used: set[str] = set()

    def lessons(self, rows: Sequence[Row], folder: str, devices: Devices, batch_size: int) -> list[np.ndarray]:
        """A file's name is the hash of the teacher and of its rows, so no answer is ever taken for another's."""
        identity, parts, reused = [self.checkpoint.fingerprint(), self.task.max_seq_length], [], 0
        progress = Progress("asking the teacher", len(rows))
        for first in range(0, len(rows), _ROWS_A_FILE):
            own = rows[first : first + _ROWS_A_FILE]
            key = hashlib.sha256(json.dumps([identity, own], default=str).encode()).hexdigest()[:16]
            self._used.add(name := f"{key}.safetensors")
            if _is_readable(path := files.join(folder, name)):
                reused, progress = reused + len(own), Progress("asking the teacher", len(rows), first + len(own))
            else:
                answers = []
                for start in range(0, len(own), _ROWS_AT_ONCE):
                    answers.append(self._answers(own[start : start + _ROWS_AT_ONCE], devices, batch_size))
                    progress.update(first + start + _ROWS_AT_ONCE)
                tensor_files.write(path, {"lessons": np.concatenate(answers)})
            parts.append(tensor_files.read(path)["lessons"].copy())  # a view would keep its file open
        log.info(f"The teacher has answered {len(rows):,} rows{f', {reused:,} of them earlier' if reused else ''}.")
        sizes = [len(row["words"]) if "words" in row else 1 for row in rows]
        return np.split(np.concatenate(parts), np.cumsum(sizes)[:-1])

    def _answers(self, rows: Sequence[Row], devices: Devices, batch_size: int) -> np.ndarray:
        model = self.model(devices)
        with quiet():
            asked = self.student.asked(self.task, rows, self._tokenizer)
            predictions = model.run(asked, batch_size).predictions
        return np.array(self.student.lessons(self.task, rows, asked, predictions, model.tokenizer), np.float32)

    def remove_other_answers(self, folder: str) -> None:
        ours = (name for name in files.list_folder(folder) if re.fullmatch(r"[0-9a-f]{16}\.safetensors", name))
        files.remove_files(folder, [name for name in ours if name not in self._used])


def _is_readable(path: str) -> bool:
    """Answers that were cut short or damaged are asked for again."""
    try:
        return files.exists(path) and "lessons" in tensor_files.read(path)
    except InputError:
        log.info(f"{path} is damaged, so the teacher answers its rows again.")
        return False
