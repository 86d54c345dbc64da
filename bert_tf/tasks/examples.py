"""Tokenized examples, held without padding."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf.errors import InputError
from bert_tf.text.base import BaseTokenizer

Row = dict[str, Any]  # a user's example, or the answer to it


@dataclasses.dataclass(frozen=True)
class Examples:
    """N sequences, laid end to end. One of the user's rows may give several: windows of a passage, for instance."""

    tokens: dict[str, np.ndarray]  # a value per token, [sum(lengths)]: input_ids, segment_ids and any others
    lengths: np.ndarray  # [N]
    fields: dict[str, np.ndarray]  # a value per example, [N, ...]: labels and the like
    notes: Sequence[Any] = ()  # what the task needs to decode each example; the model never sees it
    num_truncated: int = 0  # of the user's rows

    def __len__(self) -> int:
        return len(self.lengths)

    def split(self, name: str) -> list[np.ndarray]:
        """One of `tokens`, as an array for each example."""
        return np.split(self.tokens[name], self.lengths.cumsum()[:-1])

    def check_segments(self, type_vocab_size: int) -> None:
        if self.tokens["segment_ids"].max(initial=0) >= type_vocab_size:
            raise InputError("This model has one segment embedding, so it cannot take two texts. Use another model.")

    @classmethod
    def from_ids(
        cls,
        tokenizer: BaseTokenizer,
        texts: Sequence[Sequence[Sequence[int]]],
        fields: dict[str, np.ndarray],
        notes: Sequence[Any] = (),
        num_truncated: int = 0,
    ) -> Self:
        """Each example is the ids of one text or two, and becomes `[CLS] first [SEP]`, then `second [SEP]`."""
        ids: list[int] = []
        segments: list[int] = []
        for own_ids, own_segments in map(tokenizer.joined, texts):
            ids += own_ids
            segments += own_segments
        tokens = {"input_ids": np.array(ids, np.int32), "segment_ids": np.array(segments, np.int32)}
        lengths = np.array([tokenizer.overhead(len(parts)) + sum(map(len, parts)) for parts in texts], np.int32)
        return cls(tokens, lengths, fields, notes, num_truncated)


def text_field(row: Row, name: str, number: int) -> str:
    if not isinstance(row.get(name), str):
        found = f"it is {row[name]!r}" if name in row else f"it has {', '.join(map(repr, row)) or 'no fields'}"
        raise InputError(f"Row {number} needs the text field {name!r}, but {found}.")
    return row[name]
