"""Makes more text for a teacher to answer, by masking and replacing words (Tang et al. 2019).

A copy need not mean what its source did, since the teacher labels it anew.
"""

import copy
import itertools
import random
from collections.abc import Iterable, Sequence

from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging.tag_words import locate
from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.normalizer import Normalizer

HIDDEN = "\0"  # stands for a masked word. "[MASK]" would not do: in a user's text, that is text
_MASKED, _REPLACED = 0.1, 0.1  # the shares of words
_TRIES = 10


def copies(rows: Sequence[Row], count: int, seed: int) -> list[list[Row]]:
    """Up to `count` for each row. All differ from it. A new word is drawn from the rows, by how common it is there."""
    splitter, draw = Normalizer(do_lower_case=False), random.Random(seed).random  # only its stream never changes
    split = [_fields(row, splitter) for row in rows] if count else []
    words = [word for row in split for pieces in row.values() for word in pieces[1::2]]

    def changed(word: str) -> str:
        chance = draw()
        return HIDDEN if chance < _MASKED else words[int(draw() * len(words))] if chance < _MASKED + _REPLACED else word

    def copy_of(row: Row, parts: dict[str, list[str]]) -> Iterable[Row]:
        for _ in range(_TRIES):
            new = {name: [changed(own) if i % 2 else own for i, own in enumerate(parts[name])] for name in parts}
            if new != parts and {"words", "text"} <= row.keys():
                return [{"words": new["text"][1::2], "text": "".join(new["text"])}]
            if new != parts:
                return [{name: "".join(own) if isinstance(row[name], str) else own[1::2] for name, own in new.items()}]
        return []

    made = ([new for _ in range(count) for new in copy_of(*own)] for own in zip(rows, split, strict=False))
    return list(made) or [[] for _ in rows]


def _fields(row: Row, splitter: Normalizer) -> dict[str, list[str]]:
    """A tagger's row may have both words and their text, which must then change together."""
    if {"words", "text"} <= row.keys():
        return {"text": _around(row["text"], locate(row["words"], row["text"], "A row"))}
    return {name: _pieces(row[name], splitter) for name in row if name != "document"}


def _pieces(text: str | list[str], splitter: Normalizer) -> list[str]:
    """Words at the odd places, and what stands between them at the even ones. A Chinese character is a word."""
    if not isinstance(text, str):
        return [piece for word in text for piece in ("", word)]
    return _around(text, splitter.word_spans(text))


def _around(text: str, words: Spans) -> list[str]:
    edges = [0, *(edge for span in words for edge in span), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(edges)]


def with_masks(tokenizer: BaseTokenizer) -> BaseTokenizer:
    """The same, but it reads `HIDDEN` as its own [MASK], or if it has none as [UNK]."""
    mask = tokenizer.mask_id if "mask_token" in tokenizer.special else tokenizer.unk_id

    def batch_ids(texts: Iterable[str]) -> list[list[int]]:
        split = [text.split(HIDDEN) for text in texts]
        # A hidden word has its space in it.
        ids = iter(tokenizer.batch_ids(part for *before, last in split for part in (*map(str.rstrip, before), last)))
        return [[token for _ in parts for token in (mask, *next(ids))][1:] for parts in split]

    own = copy.copy(tokenizer)
    vars(own)["batch_ids"] = batch_ids
    return own
