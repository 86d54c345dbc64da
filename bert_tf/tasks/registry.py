"""Which task a stored model was trained for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.errors import InputError
from bert_tf.tasks.base import Task
from bert_tf.tasks.pretraining import Pretraining

TASKS: dict[str, type[Task]] = {task.name: task for task in (Pretraining,)}


def stored_task(settings: Mapping[str, Any], weights: Mapping[str, np.ndarray], max_length: int) -> Task:
    """From bert_tf.json or, for a model from elsewhere, from the heads among its weights."""
    if "task" not in settings:
        return Pretraining(max_seq_length=max_length, next_sentence="next_sentence.kernel" in weights)
    if settings["task"] not in TASKS:
        raise InputError(f"This release does not know the task {settings['task']!r}. Upgrade bert-tf.")
    task = TASKS[settings["task"]]
    return task(**{field.name: settings[field.name] for field in dataclasses.fields(task) if field.name in settings})
