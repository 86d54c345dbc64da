"""Which task a stored model was trained for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from bert_tf.errors import InputError
from bert_tf.tasks.base import SupervisedTask, Task
from bert_tf.tasks.batch import Arrays
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.regression.task import Regression
from bert_tf.tasks.relation.task import Relation
from bert_tf.tasks.tagging.task import Tagging

TRAINABLE: dict[str, type[SupervisedTask]] = {
    task.name: task
    for task in (Classification, MultiLabel, Regression, Relation, QuestionAnswering, Tagging, MultipleChoice)
}
# A model from elsewhere may still carry its pretraining heads, so those come after the fine-tuned ones.
_TASKS: tuple[type[Task], ...] = (*TRAINABLE.values(), Pretraining, LanguageModel, Embedding)


def stored_task(settings: Mapping[str, Any], weights: Arrays, max_length: int) -> Task:
    """From bert_tf.json or, for a model from elsewhere, from the heads among its weights."""
    if "task" not in settings:
        recognized = (task.recognize(settings, weights, max_length) for task in _TASKS)
        defaults = {"max_seq_length": max_length, "has_pooler": "encoder.pooler.dense.bias" in weights}
        bare = _from_settings(Embedding, {**defaults, **settings})
        # A sentence-transformers model is for its vectors, whatever heads are left in its file.
        return bare if "pooling" in settings else next(filter(None, recognized), bare)
    for task in _TASKS:
        if task.name == settings["task"]:
            return _from_settings(task, settings)
    raise InputError(f"This release does not know the task {settings['task']!r}. Upgrade bert-tf.")


def _from_settings(task: type[Task], settings: Mapping[str, Any]) -> Task:
    stored = {field.name: settings[field.name] for field in dataclasses.fields(task) if field.name in settings}
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
    return task(**fields)
