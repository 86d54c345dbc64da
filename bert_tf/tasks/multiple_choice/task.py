"""Which of several texts best follows a context, as in SWAG.

Each of a question's C choices is read as `[CLS] context [SEP] choice [SEP]` and gets one logit. The sequences lie end
to end in one example, so a batch counts questions, and no softmax is split between replicas.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.tasks import metrics
from bert_tf.tasks.base import RowFormat, from_imported_head
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Examples, Row, as_branches, encode_texts, text_field, with_cuts_marked
from bert_tf.tasks.multiple_choice.evaluator import ChoiceEvaluator
from bert_tf.tasks.supervised import HeadTask, text_key
from bert_tf.text.base import BaseTokenizer

_HEAD = StandardHead("ForMultipleChoice")


class MultipleChoice(HeadTask):
    name = "multiple_choice"
    network_class = "bert_tf.tasks.multiple_choice.network:MultipleChoiceNetwork"
    reader_class = "bert_tf.data.datasets.choices:ChoiceReader"
    row_format = RowFormat(
        ("context", "choices"),
        example={"context": "She opened the door and", "choices": ["went in.", "flew.", "ate it.", "was a door."]},
        count_sequences=lambda row: len(row["choices"]) if isinstance(row.get("choices"), list) else 1,
    )

    @property
    def evaluator(self) -> Evaluator:
        return ChoiceEvaluator(self)

    @property
    def standard_head(self) -> StandardHead | None:
        return None if self.reads_layers else _HEAD

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self | None:
        return super().from_checkpoint(checkpoint) or from_imported_head(cls, checkpoint, _HEAD)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        """Each example's metadata is whether any of its sequences was truncated."""
        questions = [_pairs(row, number) for number, row in enumerate(rows, first_number)]
        pairs = encode_texts([pair for pairs in questions for pair in pairs], tokenizer, self.max_seq_length, True)
        counts = np.array(list(map(len, questions)), np.int32)
        exists = np.arange(counts.max(initial=2)) < counts[:, None]  # [N, C]; what it selects is in the pairs' order
        examples, starts = as_branches(pairs, exists)
        summary = f"{pairs.lengths.sum() / max(1, len(pairs)):.0f} tokens on average, of {self.max_seq_length} allowed"
        return dataclasses.replace(examples.with_fields(choice_starts=starts, choice_counts=counts), summary=summary)

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        return self.featurize(rows, tokenizer).with_fields(targets=_targets(rows))

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        return [[f"choice {index}"] for index in _targets(rows)]

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        return [text_key(row, ["context"] if row["context"].strip() else ["context", "choices"]) for row in rows]

    def predictions_from_export(self, examples: Examples, outputs: Arrays) -> Arrays:
        logits: np.ndarray = np.full(examples.fields["choice_starts"].shape, -1e9, np.float32)
        logits[np.arange(logits.shape[1]) < examples.fields["choice_counts"][:, None]] = outputs["logits"][:, 0]
        return {"logits": logits}

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        counts = examples.fields["choice_counts"]
        scores = (metrics.softmax(logits[:count]) for logits, count in zip(predictions["logits"], counts, strict=True))
        answers = [{"choice": int(row.argmax()), "scores": row.tolist()} for row in scores]
        return with_cuts_marked(answers, examples.metadata)


def _pairs(row: Row, number: int) -> list[Row]:
    context, choices = text_field(row, "context", number), row.get("choices")
    is_list = isinstance(choices, list | tuple | np.ndarray)
    if not is_list or len(row["choices"]) < 2 or not all(isinstance(choice, str) for choice in row["choices"]):
        raise InputError(f"Row {number} needs 'choices', a list of two texts or more, but has {choices!r:.60}.")
    if row.get("question"):
        raise InputError(f"Row {number} has a 'question', which would go unread. Move it to the start of each choice.")
    return [{"text": context, "text_pair": choice} for choice in row["choices"]]


def _targets(rows: Sequence[Row]) -> np.ndarray:
    for number, row in enumerate(rows, 1):
        label, last = row.get("label"), len(row["choices"]) - 1
        if not isinstance(label, int | np.integer) or isinstance(label, bool) or not 0 <= label <= last:
            raise InputError(f"Row {number} has the label {label!r}. Give the right choice's index, from 0 to {last}.")
    return np.array([row["label"] for row in rows], np.int32)
