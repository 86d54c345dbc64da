"""Splits a tagger's rows into words and tokens, and chooses the window in which each word is tagged."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError
from bert_tf.tasks.examples import Row
from bert_tf.tasks.tagging import pieces, tag_schemes
from bert_tf.tasks.tagging.splitting import BERT_WORDS, LabelledSpan, Splitter, joined_within
from bert_tf.text.base import BaseTokenizer, Spans
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.text.windows import best_windows, sliding_windows

# This key is true in a row that was labelled with character spans. The row's words and tags only encode the spans, and
# the model splits its text again, as raw text.
FROM_SPANS = "from_spans"


@dataclasses.dataclass(frozen=True)
class Sentence:
    text: str
    spans: Spans  # each word's place in the text
    pieces: list[list[int]]  # each word's ids, of which there is at least one
    document: Any

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


@dataclasses.dataclass(frozen=True)
class SentenceWindow:
    row: int
    sentence: Sentence
    positions: np.ndarray  # of the first pieces of the words that are tagged here, with [CLS] at 0


def words_of(row: Row, where: str) -> list[str]:
    return _strings(row, "words", where, 'Give a list of strings, as in ["Ann", "left"].')


def tags_of(row: Row, where: str) -> list[str]:
    words = words_of(row, where)
    fix = 'Give each word\'s tag by name, as in ["B-PER", "O"]: numbers do not say where an entity begins.'
    tags = [tag.strip() for tag in _strings(row, "tags", where, fix)]
    if len(tags) != len(words) or not all(tags):
        raise InputError(f"{where} has {len(words)} words and {sum(map(bool, tags))} tags. Give each word one tag.")
    return tags


def _strings(row: Row, name: str, where: str, fix: str) -> list[str]:
    value = row.get(name)
    if not isinstance(value, list | tuple | np.ndarray) or not all(isinstance(item, str) for item in value):
        found = f"it is {value!r:.60}" if name in row else f"it has {', '.join(map(repr, row)) or 'no fields'}"
        raise InputError(f"{where} needs {name!r}, but {found}. {fix}")
    return list(map(str, value))


def locate(words: Sequence[str], text: str, where: str) -> Spans:
    spans, end = [], 0
    for word in words:
        if (start := text.find(word, end)) < 0:
            raise InputError(f"{where}: its text lacks the word {word!r}, or has it out of order. Drop text or words.")
        end = start + len(word)
        spans.append((start, end))
    return spans


def labelled_spans(words: Spans, tags: Sequence[str]) -> list[LabelledSpan]:
    return [(words[first][0], words[stop - 1][1], label) for label, first, stop in tag_schemes.entities(tags)]


def given_spans(row: Row, tags: Sequence[str]) -> list[LabelledSpan]:
    """Recovers the labelled spans of a `FROM_SPANS` row, with the labels spelled as in `tags`."""
    return labelled_spans(locate(row["words"], row["text"], "A row"), tags)


def sentences(rows: Sequence[Row], tokenizer: BaseTokenizer, splitter: Splitter, first: int = 1) -> list[Sentence]:
    texts = [_words_in_text(row, f"Row {n}", splitter, tokenizer) for n, row in enumerate(rows, first)]
    pairs = [_with_words_before(text, spans, splitter.cuts_words) for text, spans in texts]
    distinct = list(set().union(*pairs))
    if splitter.cuts_words:
        found = pieces.in_context(distinct, tokenizer)
    else:
        found = pieces.alone([word for _, word in distinct], tokenizer, after_space=not splitter.by_character)
    ids = dict(zip(distinct, found, strict=True))
    return [
        Sentence(text, spans, [ids[pair] for pair in row_pairs], row.get("document"))
        for row, (text, spans), row_pairs in zip(rows, texts, pairs, strict=True)
    ]


def _with_words_before(text: str, spans: Spans, is_wanted: bool) -> list[tuple[str, str]]:
    """Returns (previous word, word) pairs. The previous word is "" unless it `is_wanted` and touches the word."""
    return [
        (text[slice(*before)] if is_wanted and before[1] == start else "", text[start:end])
        for before, (start, end) in itertools.pairwise([(0, 0), *spans])
    ]


def _words_in_text(row: Row, where: str, splitter: Splitter, tokenizer: BaseTokenizer) -> tuple[str, Spans]:
    """Returns the row's text, which offsets refer to, and the spans of its words."""
    text = row.get("text")
    if row.get("words") is not None and not row.get(FROM_SPANS):
        words, gap = words_of(row, where), "" if splitter.by_character else " "
        if isinstance(text, str):
            return text, locate(words, text, where)
        starts = itertools.accumulate((len(word + gap) for word in words), initial=0)
        return gap.join(words), [(start, start + len(word)) for word, start in zip(words, starts, strict=False)]
    if not isinstance(text, str):
        raise InputError(f"{where} needs 'text', a string, or 'words', a list of strings, but it is {row!r:.60}.")
    if row.get(FROM_SPANS):
        return text, splitter.split(text)
    # Whatever the tokenizer, raw text is first split into words as BERT splits it.
    spans = splitter.split(text, tokenizer.normalizer if isinstance(tokenizer, WordPieceTokenizer) else BERT_WORDS)
    return text, joined_within(spans, tokenizer.added_token_spans(text)) if splitter.keeps_added_tokens else spans


def windows(texts: Sequence[Sentence], room: int, with_context: bool) -> Iterator[tuple[list[int], SentenceWindow]]:
    """Yields windows of up to `room` ids. In order, their `positions` cover each word once."""
    for _, group in itertools.groupby(enumerate(texts), lambda pair: pair[1].document):
        members, stop = list(group), 0
        ids = [piece for _, sentence in members for word in sentence.pieces for piece in word]
        for row, sentence in members:
            bounds = np.cumsum([0, *map(len, sentence.pieces)])
            start, stop, firsts = stop, stop + int(bounds[-1]), bounds[:-1]
            if stop - start <= room:
                left, right = start, stop
                if with_context and sentence.document is not None:  # centre the sentence, as far as the document allows
                    left = max(0, min(start - (room - (stop - start)) // 2, len(ids) - room))
                    right = left + room
                yield ids[left:right], SentenceWindow(row, sentence, 1 + start - left + firsts)
                continue
            ranges = sliding_windows(stop - start, room, room // 2)
            best = best_windows(ranges)[firsts]
            for index, span in enumerate(ranges):
                inside = slice(*firsts.searchsorted([span.start, span.stop]))
                positions = 1 + firsts[inside][best[inside] == index] - span.start
                yield ids[start + span.start : start + span.stop], SentenceWindow(row, sentence, positions)
