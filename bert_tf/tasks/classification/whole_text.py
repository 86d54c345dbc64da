"""What classification and regression share: one answer for a whole text or pair."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.tasks.base import RowFormat, SupervisedTask
from bert_tf.tasks.classification.windows import InWindows
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, with_cuts_marked
from bert_tf.tasks.facts import WithFacts
from bert_tf.tasks.language_model.task import WithNextTokenLoss
from bert_tf.text.base import BaseTokenizer


class WholeTextTask(SupervisedTask):
    head_kind = "ForSequenceClassification"
    wrappers = (WithFacts, WithNextTokenLoss, InWindows)
    long_text = "cut"  # unless it is wrapped in `InWindows`

    pairs: bool | None = None  # None: a model from elsewhere, which did not say
    # Of the table that the texts came from, where `predict` looks first.
    columns: tuple[str, ...] = dataclasses.field(default=(), metadata={"fixed_for": None})

    @property
    @abc.abstractmethod
    def outputs(self) -> tuple[str, ...]:
        """A name for each logit."""

    @abc.abstractmethod
    def answers(self, logits: np.ndarray) -> list[Row]: ...

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        return cls(pairs=any(row.get("text_pair") is not None for row in rows), **settings)

    @property
    def row_format(self) -> RowFormat:
        fields = ("text", "text_pair") if self.pairs else ("text",)
        return RowFormat(fields, may_pair=self.pairs is None, columns=self.columns)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return encode_texts(rows, tokenizer, self.max_seq_length, self.pairs, first_number)

    def decode(self, examples: Examples, readout: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        return with_cuts_marked(self.answers(readout["logits"].astype(float)), examples.notes)

    @property
    def uses_pooler(self) -> bool:
        return not self.reads_layers

    @property
    def standard_head(self) -> StandardHead | None:
        head = super().standard_head
        return head and StandardHead(head.kind, self.outputs, self.problem_type)
