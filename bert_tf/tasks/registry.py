"""Lists every task, and finds the one that a stored model was trained for."""

import dataclasses
from typing import Any

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.tasks.base import Task, external_length, from_settings
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.embedding.task import embedding_of
from bert_tf.tasks.language_model.task import LanguageModel
from bert_tf.tasks.multiple_choice.task import MultipleChoice
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.relation.task import Relation
from bert_tf.tasks.replaced_tokens.task import ReplacedTokens
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.tasks.tagging.task import Tagging

# A fine-tuned model may still carry its pretraining heads, so the fine-tuning tasks come first.
_FINE_TUNING = (Classification, MultiLabel, Regression, Relation, QuestionAnswering, Tagging, MultipleChoice, Retrieval)
_PRETRAINING = (Pretraining, LanguageModel, ReplacedTokens)
TASKS: dict[str, type[Task]] = {task.name: task for task in (*_FINE_TUNING, *_PRETRAINING)}


def trainable() -> dict[str, type[SupervisedTask]]:
    return {name: task for name, task in TASKS.items() if issubclass(task, SupervisedTask)}


def task_of(checkpoint: Checkpoint, **given: Any) -> Task:
    """Returns a stored model's task, with the user's options for prediction. An option of None keeps the model's."""
    task = _stored_task(checkpoint)
    return task.with_options({name: value for name, value in given.items() if value is not None})


def _stored_task(checkpoint: Checkpoint) -> Task:
    stored = checkpoint.settings
    # A sentence-transformers model is for its vectors, whatever heads are left in its file.
    if "task" in stored or "pooling" not in stored:
        for task_class in TASKS.values():
            if task := task_class.from_checkpoint(checkpoint):
                return task
    if "task" in stored:
        raise InputError(f"This release does not know the task {stored['task']!r}. Upgrade bert-tf.")
    defaults = {"max_seq_length": external_length(checkpoint), "has_pooler": POOLER in checkpoint.weights}
    return from_settings(Retrieval, defaults | stored)


def scorable(task: Task) -> SupervisedTask:
    """Returns the task or, for a model with no fine-tuned head, such as a masked LM, that of scoring its vectors."""
    return task if isinstance(task, SupervisedTask) else Retrieval(**dataclasses.asdict(embedding_of(task)))


def task_to_evaluate(task: Task) -> SupervisedTask:
    if not isinstance(task, SupervisedTask):
        raise InputError(
            "This model has no fine-tuned head, so it has no answers to score. Fine-tune it first. For a masked LM's "
            "loss, use `pretrain --do_eval`."
        )
    return task
