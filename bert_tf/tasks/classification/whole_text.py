"""What classification and regression share: one answer for a whole text or pair."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.standard_heads import StandardHead
from bert_tf.modeling.config import BertConfig
from bert_tf.options import option
from bert_tf.tasks.base import RowFormat, Settings, SupervisedTask
from bert_tf.tasks.classification.windows import InWindows
from bert_tf.tasks.examples import Arrays, Examples, Row, encode_texts, with_cuts_marked
from bert_tf.tasks.facts import WithFacts
from bert_tf.tasks.language_model.task import WithNextTokenLoss
from bert_tf.text.base import BaseTokenizer


class WholeTextTask(SupervisedTask):
    head_kind = "ForSequenceClassification"
    wrappers = (WithFacts, WithNextTokenLoss, InWindows)
    long_text = "cut"  # unless it is wrapped in `InWindows`

    mean_pooling: bool = option(
        False, "Feed the pooler the mean of the tokens, in place of [CLS].", fixed_for="model", inferred=True
    )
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

    @classmethod
    def inherited(cls, start: Checkpoint, given: Settings) -> Settings:
        reads_layers = given.get("layers") or given.get("mix_layers")
        return {"mean_pooling": True} if start.settings.get("mean_pooling") and not reads_layers else {}

    def for_model(self, config: BertConfig, tokenizer: BaseTokenizer) -> Self:
        if self.mean_pooling and self.reads_layers:
            raise InputError("--mean_pooling feeds the pooler, which --layers and --mix_layers pass by. Drop either.")
        if self.mean_pooling and not config.allows_mean_pooling:
            raise InputError(
                "transformers could not run --mean_pooling on this architecture. Drop it, or give --layers=-1 for a "
                "mean-pooled head that only bert-tf and its exports run."
            )
        return self

    def keeps_heads(self, stored: Settings, weights: Arrays) -> bool:
        return self.mean_pooling == stored.get("mean_pooling", False) and super().keeps_heads(stored, weights)

    @property
    def row_format(self) -> RowFormat:
        fields = ("text", "text_pair") if self.pairs else ("text",)
        return RowFormat(fields, may_pair=self.pairs is None, columns=self.columns)

    def featurize(self, rows: Sequence[Row], tokenizer: BaseTokenizer, first_number: int = 1) -> Examples:
        return encode_texts(rows, tokenizer, self.max_seq_length, self.pairs, first_number)

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        return with_cuts_marked(self.answers(predictions["logits"].astype(float)), examples.metadata)

    @property
    def uses_pooler(self) -> bool:
        return not self.reads_layers

    @property
    def standard_head(self) -> StandardHead | None:
        head = super().standard_head
        return head and StandardHead(head.kind, self.outputs, self.problem_type)
