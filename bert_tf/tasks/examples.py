"""A user's rows, and the tokenized examples that they give. Examples are stored without padding."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_tf import InputError
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.batches import truncate

Row = dict[str, Any]  # one item of the user's data, or the answer to it
Arrays = dict[str, np.ndarray]


class UnknownLabelsError(InputError):
    """The data has labels that the model does not have."""


class Splits(NamedTuple):
    """A fine-tuning run's rows. Dev and test sets are keyed by the suffix of their results: only MNLI has two."""

    train: list[Row] | None  # None: do not train
    dev: dict[str, list[Row]]
    test: dict[str, list[Row]]
    unlabelled: Sequence[Row] = ()  # a classifier may learn from these, and from what its classes are said to be
    descriptions: Mapping[str, str] = {}  # by label


@dataclasses.dataclass(frozen=True)
class Examples:
    """N tokenized examples, laid end to end. One of the user's rows may give several, such as a passage's windows."""

    tokens: Arrays  # a value per token, [sum(lengths)]: input_ids, segment_ids and any others
    lengths: np.ndarray  # [N]
    fields: Arrays  # a value per example, [N, ...], such as its targets
    metadata: Sequence[Any] = ()  # what the task needs to decode each example; the model never sees it
    num_truncated: int = 0  # of the user's rows
    memory_factor: int = 1  # the largest example needs the memory of this many ordinary ones
    summary: str = ""  # for the log, if the mean length would say too little
    sort_keys: Sequence[str] = ()  # if given, training sorts the examples by these before it shuffles them

    def __len__(self) -> int:
        return len(self.lengths)

    def with_fields(self, **fields: np.ndarray) -> Self:
        return dataclasses.replace(self, fields=self.fields | fields)

    def with_tokens(self, **tokens: np.ndarray) -> Self:
        return dataclasses.replace(self, tokens=self.tokens | tokens)

    def split(self, name: str) -> list[np.ndarray]:
        return np.split(self.tokens[name], self.lengths.cumsum()[:-1])

    def sequences(self, name: str) -> list[np.ndarray]:
        """Returns one of `tokens` as an array for each sequence. `as_branches` puts several in one example."""
        if "position_ids" not in self.tokens:
            return self.split(name)
        return np.split(self.tokens[name], np.flatnonzero(self.tokens["position_ids"] == 0)[1:])

    def reordered(self, order: Sequence[int]) -> Self:
        """Returns the examples in this order, without their metadata."""
        split = {name: self.split(name) for name in self.tokens}
        tokens = {name: np.concatenate([parts[index] for index in order]) for name, parts in split.items()}
        fields = {name: values[order] for name, values in self.fields.items()}
        return type(self)(tokens, self.lengths[order], fields, memory_factor=self.memory_factor)

    def part(self, first: int, stop: int) -> Self:
        """Returns a range of the examples, without their metadata."""
        start, end = self.lengths[:first].sum(), self.lengths[:stop].sum()
        tokens = {name: values[start:end] for name, values in self.tokens.items()}
        fields = {name: values[first:stop] for name, values in self.fields.items()}
        return type(self)(tokens, self.lengths[first:stop], fields, memory_factor=self.memory_factor)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> Self:
        """Concatenates examples, without their metadata."""
        tokens, fields = stacked([part.tokens for part in parts]), stacked([part.fields for part in parts])
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(tokens, lengths, fields, memory_factor=max(part.memory_factor for part in parts))

    def fingerprint(self) -> str:
        arrays = self.lengths, *self.tokens.values(), *self.fields.values()
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    def check_segments(self, type_vocab_size: int) -> None:
        if self.tokens["segment_ids"].max(initial=0) >= type_vocab_size:
            raise InputError("This model has one segment embedding, so it cannot take two texts. Use another model.")

    @classmethod
    def from_ids(
        cls,
        tokenizer: BaseTokenizer,
        texts: Sequence[Sequence[Sequence[int]]],
        fields: Arrays,
        metadata: Sequence[Any] = (),
        num_truncated: int = 0,
    ) -> Self:
        """Each example is the ids of one text or two, and becomes `[CLS] first [SEP]`, then `second [SEP]`."""
        ids: list[int] = []
        segments: list[int] = []
        for example_ids, example_segments in map(tokenizer.joined, texts):
            ids += example_ids
            segments += example_segments
        tokens = {"input_ids": np.array(ids, np.int32), "segment_ids": np.array(segments, np.int32)}
        lengths = np.array(
            [tokenizer.num_special_tokens(len(parts)) + sum(map(len, parts)) for parts in texts], np.int32
        )
        return cls(tokens, lengths, fields, metadata, num_truncated)


def stacked(parts: Sequence[Arrays]) -> Arrays:
    """Joins each name's arrays [n, ...], padding with zeros where a later dimension differs, as a length does."""

    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        shape = tuple(map(max, zip(*(array.shape[1:] for array in arrays), strict=True)))
        gaps = ([(0, wanted - size) for wanted, size in zip(shape, array.shape[1:], strict=True)] for array in arrays)
        pairs = zip(arrays, gaps, strict=True)
        return np.concatenate([a if a.shape[1:] == shape else np.pad(a, [(0, 0), *gap]) for a, gap in pairs])

    return {name: joined([part[name] for part in parts]) for name in parts[0]}


def padded(ids: Sequence[np.ndarray], segments: Sequence[np.ndarray]) -> Arrays:
    """Returns the inputs of an export, each [B, the longest sequence's length]."""
    lengths = np.array(list(map(len, ids)))
    real = np.arange(lengths.max()) < lengths[:, None]
    inputs = {name: real.astype(np.int32) for name in ("input_ids", "input_mask", "segment_ids")}
    inputs["input_ids"][real], inputs["segment_ids"][real] = np.concatenate(ids), np.concatenate(segments)
    return inputs


def text_field(row: Row, name: str, number: int) -> str:
    if not isinstance(row.get(name), str):
        found = f"it is {row[name]!r}" if name in row else f"it has {', '.join(map(repr, row)) or 'no fields'}"
        raise InputError(f"Row {number} needs the text field {name!r}, but {found}.")
    return row[name]


def encode_texts(
    rows: Sequence[Row], tokenizer: BaseTokenizer, max_length: int, pairs: bool | None, first_number: int = 1
) -> Examples:
    """Returns an example for each row's text or pair. Each one's metadata is whether it was truncated."""
    whole = text_ids(rows, tokenizer, pairs, first_number)
    kept = [
        truncate(parts, max_length - tokenizer.num_special_tokens(len(parts)), tokenizer.truncation_side)
        for parts in whole
    ]
    cut = [parts != original for parts, original in zip(kept, whole, strict=True)]
    return Examples.from_ids(tokenizer, kept, {}, metadata=cut, num_truncated=sum(cut))


def as_branches(texts: Examples, exists: np.ndarray) -> tuple[Examples, np.ndarray]:
    """Joins the sequences of `encode_texts` into N examples, as branches that do not attend to each other.

    The sequences fill the true places of `exists` [N, C] in order. Also returns where each starts in its example.
    """
    lengths, cut = np.zeros(exists.shape, np.int32), np.zeros(exists.shape, bool)
    lengths[exists], cut[exists] = texts.lengths, texts.metadata
    firsts = texts.lengths.cumsum() - texts.lengths
    tokens = texts.tokens | {
        "position_ids": (np.arange(lengths.sum()) - firsts.repeat(texts.lengths)).astype(np.int32),
        "branches": (1 + exists.nonzero()[1]).repeat(texts.lengths).astype(np.int32),
    }
    metadata, starts = [any(branches) for branches in cut], (lengths.cumsum(1, np.int32) - lengths) * exists
    return Examples(tokens, lengths.sum(1, np.int32), {}, metadata, sum(metadata)), starts


def text_ids(
    rows: Sequence[Row], tokenizer: BaseTokenizer, pairs: bool | None, first_number: int = 1
) -> list[list[list[int]]]:
    """Returns the ids of each row's one text or two. With `pairs` None, a row is a pair if it has a `text_pair`."""
    sizes = []
    for number, row in enumerate(rows, first_number):
        if pairs is False and row.get("text_pair"):
            raise InputError(f"Row {number} has a text_pair, but the model was trained on single texts. Drop it.")
        sizes.append(2 if pairs or (pairs is None and row.get("text_pair") is not None) else 1)
    texts = [
        [text_field(row, name, number) for name in ("text", "text_pair")[:size]]
        for number, (row, size) in enumerate(zip(rows, sizes, strict=True), first_number)
    ]
    distinct = list(dict.fromkeys(text for parts in texts for text in parts))  # a query or a context comes many times
    ids = dict(zip(distinct, tokenizer.batch_ids(distinct), strict=True))
    return [[ids[text] for text in parts] for parts in texts]


def with_cuts_marked(answers: Sequence[Row], cuts: Sequence[bool]) -> list[Row]:
    return [answer | {"truncated": True} if cut else answer for answer, cut in zip(answers, cuts, strict=True)]
