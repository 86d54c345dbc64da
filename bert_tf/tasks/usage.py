"""Describes a task for its model card, by what goes in and what comes out."""

from bert_tf.checkpoints.model_card import Usage
from bert_tf.tasks.base import Task
from bert_tf.tasks.supervised import SupervisedTask

# The hub's names for a fine-tuned model's job, by an input field that only that job has.
_BY_FIELD = {"words": "token-classification", "choices": "multiple-choice", "question": "question-answering"}
_MASKED_LM_HEADS = ("ForMaskedLM", "ForPreTraining")


def usage_of(task: Task) -> Usage:
    if not (sample := task.row_format.sample):
        return Usage()
    example = {name: value for name, value in sample.items() if value is not None}
    if isinstance(task, SupervisedTask):
        tags = (tag for field, tag in _BY_FIELD.items() if field in task.row_format.fields)
        return Usage(next(tags, "text-classification"), example)
    fills_masks = task.standard_head and task.standard_head.kind in _MASKED_LM_HEADS
    return Usage("fill-mask", example) if fills_masks else Usage(example=example)
