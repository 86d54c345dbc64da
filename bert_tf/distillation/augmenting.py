"""Data augmentation: makes more text for a teacher to answer, by changing words or by cutting (Tang et al. 2019).

A copy need not mean what its source did, since the teacher labels it anew.
"""

import itertools
import random
from collections.abc import Iterator, Sequence

from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging.tag_words import locate
from bert_tf.text.base import Spans
from bert_tf.text.normalizer import Normalizer

MASKED_WORD = "\0"  # not "[MASK]", since in a user's text that is ordinary text
_MASKED, _REPLACED = 0.1, 0.1  # the shares of the words, as in that paper
_TRIES = 10
_PIECE_WORDS = (4, 32)  # the shortest and the longest piece: from a short query to a long sentence. A guess


def copies(rows: Sequence[Row], count: int, seed: int) -> list[list[Row]]:
    """Returns up to `count` changed copies of each row. A new word is drawn from all the rows, by its frequency."""
    splitter, draw = Normalizer(do_lower_case=False), random.Random(seed).random  # the same in every Python
    split = [_fields(row, splitter) for row in rows] if count else []
    words = [word for row in split for pieces in row.values() for word in pieces[1::2]]

    def changed(word: str) -> str:
        if (chance := draw()) < _MASKED:
            return MASKED_WORD
        return words[int(draw() * len(words))] if chance < _MASKED + _REPLACED else word

    def copy_of(row: Row, pieces: dict[str, list[str]]) -> list[Row]:
        for _ in range(_TRIES):
            new = {name: [changed(part) if i % 2 else part for i, part in enumerate(pieces[name])] for name in pieces}
            if new != pieces and {"words", "text"} <= row.keys():
                return [{"words": new["text"][1::2], "text": "".join(new["text"])}]
            if new != pieces:
                return [{name: "".join(new[name]) if isinstance(row[name], str) else new[name][1::2] for name in new}]
        return []

    made = ([new for _ in range(count) for new in copy_of(*pair)] for pair in zip(rows, split, strict=False))
    return list(made) or [[] for _ in rows]


def pieces(texts: Sequence[str], count: int, seed: int) -> list[list[str]]:
    """Cuts each text `count` times, at other random places between its words. Returns its distinct pieces."""
    splitter, draw = Normalizer(do_lower_case=False), random.Random(seed).random
    shortest, longest = _PIECE_WORDS

    def cut(text: str, words: Spans) -> Iterator[str]:
        first = 0
        while first < len(words):
            stop = first + shortest + int(draw() * (longest - shortest + 1))
            stop = stop if stop + shortest <= len(words) else len(words)
            if stop - first < len(words):  # the whole text is no piece
                yield text[words[first][0] : words[stop - 1][1]]
            first = stop

    split = ((text, splitter.word_spans(text) if count else []) for text in texts)
    return [list(dict.fromkeys(piece for _ in range(count) for piece in cut(*both))) for both in split]


def _fields(row: Row, splitter: Normalizer) -> dict[str, list[str]]:
    """Splits each field into pieces. A tagger's row may have both words and their text, which change together."""
    if {"words", "text"} <= row.keys():
        return {"text": _around(row["text"], locate(row["words"], row["text"], "A row"))}
    return {name: _pieces(row[name], splitter) for name in row if name != "document"}


def _pieces(text: str | list[str], splitter: Normalizer) -> list[str]:
    """Returns the words at odd indices, and what stands between them at even ones. A Chinese character is a word."""
    if not isinstance(text, str):
        return [piece for word in text for piece in ("", word)]
    return _around(text, splitter.word_spans(text))


def _around(text: str, words: Spans) -> list[str]:
    edges = [0, *(edge for span in words for edge in span), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(edges)]
