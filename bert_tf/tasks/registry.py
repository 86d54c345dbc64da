"""Every task by its name, and which of them a stored model was trained for."""

import dataclasses
from typing import Any

from bert_tf.checkpoints.checkpoint import Checkpoint, explained_faults
from bert_tf.errors import InputError
from bert_tf.tasks.base import Settings, SupervisedTask, Task
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.examples import Arrays
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.regression.task import Regression
from bert_tf.tasks.relation.task import Relation
from bert_tf.tasks.tagging.task import Tagging

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        *(Classification, MultiLabel, Regression, Relation, QuestionAnswering, Tagging, MultipleChoice),
        *(Pretraining, LanguageModel, Embedding),
    )
}


def trainable() -> dict[str, type[SupervisedTask]]:
    return {name: task for name, task in TASKS.items() if issubclass(task, SupervisedTask)}


def task_of(checkpoint: Checkpoint, **given: Any) -> Task:
    """With the options that a user gives for prediction."""
    with explained_faults(checkpoint.name):
        task = stored_task(checkpoint.settings, checkpoint.weights, checkpoint.require_config().max_position_embeddings)
        if isinstance(task, SupervisedTask):
            for wrapper in task.wrappers:
                if checkpoint.settings.get(wrapper.setting) is not None:
                    task = wrapper.restored(task, checkpoint)
    return task.replace(**task.prediction_settings(given))


def stored_task(stored: Settings, weights: Arrays, max_length: int) -> Task:
    """From bert_tf.json or, for a model from elsewhere, from the heads among its weights."""
    if "task" not in stored:
        # It may still carry its pretraining heads, so the fine-tuned ones are looked for first.
        recognized = (task.recognize(stored, weights, max_length) for task in (trainable() | TASKS).values())
        defaults = {"max_seq_length": max_length, "has_pooler": "encoder.pooler.dense.bias" in weights}
        bare = _from_settings(Embedding, {**defaults, **stored})
        # A sentence-transformers model is for its vectors, whatever heads are left in its file.
        return bare if "pooling" in stored else next(filter(None, recognized), bare)
    if stored["task"] not in TASKS:
        raise InputError(f"This release does not know the task {stored['task']!r}. Upgrade bert-tf.")
    return _from_settings(TASKS[stored["task"]], stored)


def _from_settings(task: type[Task], stored: Settings) -> Task:
    own = {field.name: stored[field.name] for field in dataclasses.fields(task) if field.name in stored}
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in own.items()}
    return task(**fields)
