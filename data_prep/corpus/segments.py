"""Chooses the text of each pretraining example, as spans of a shard's tokens."""

import bisect
import itertools
import random
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bert_tf import InputError
from bert_tf.text.base import BaseTokenizer
from data_prep.corpus.documents import Chunk


class TokenizedChunk(NamedTuple):
    """Sentence i is `ids[bounds[i] : bounds[i + 1]]`, in the ids of the whole shard."""

    document: int
    bounds: list[int]


class Spans(NamedTuple):
    a_start: int
    a_stop: int
    b_start: int = 0
    b_stop: int = 0
    is_random: bool = False


def as_running_text(sentences: list[str]) -> list[str]:
    """Restores the spaces between sentences, which byte-level tokenizers keep. Chinese has none."""
    spaced = (text if unicodedata.east_asian_width(text[:1] or " ") in "WF" else f" {text}" for text in sentences[1:])
    return [*sentences[:1], *spaced]


def tokenize(chunks: list[Chunk], tokenizer: BaseTokenizer, start: int = 0) -> tuple[np.ndarray, list[TokenizedChunk]]:
    """Returns the chunks' concatenated ids, and their sentence bounds, counted from `start`."""
    ids, texts = [np.zeros(0, np.int32)], []
    sentences = iter(tokenizer.batch_ids([text for chunk in chunks for text in as_running_text(chunk.sentences)]))
    for chunk in chunks:
        # Control characters alone make a sentence without tokens.
        if filled := list(filter(None, itertools.islice(sentences, len(chunk.sentences)))):
            texts.append(TokenizedChunk(chunk.document, list(itertools.accumulate(map(len, filled), initial=start))))
            ids.append(np.fromiter(itertools.chain.from_iterable(filled), np.int32))
            start = texts[-1].bounds[-1]
    return np.concatenate(ids), texts


def single_segments(
    texts: list[TokenizedChunk], room: int, short_seq_prob: float, rng: random.Random
) -> Iterator[Spans]:
    """Yields consecutive windows that hold every token once, for masked LM alone."""
    for text in texts:
        start, end = text.bounds[0], text.bounds[-1]
        while start < end:
            stop = min(start + _target_length(room, short_seq_prob, rng), end)
            yield Spans(start, stop)
            start = stop


def segment_pairs(
    texts: list[TokenizedChunk], borrowed: list[TokenizedChunk], room: int, short_seq_prob: float, rng: random.Random
) -> Iterator[Spans]:
    """Yields next-sentence pairs. B either follows A or comes from another document."""
    pool = texts + borrowed
    if len({text.document for text in pool}) == 1 and texts:
        raise InputError(
            "In the corpus only one document has tokens, and next-sentence prediction needs two. "
            "Add documents, or prepare masked LM alone with --nonext_sentence."
        )
    for document, bounds in texts:
        target = _target_length(room, short_seq_prob, rng)  # once a document, as in the original
        first = 0
        while first < len(bounds) - 1:
            # Sentences first to stop fill the target. A takes some, and leaves some for B if it can.
            stop = _fill(bounds, first, target)
            middle = rng.randrange(first + 1, stop) if stop - first > 1 else stop
            a = bounds[first], bounds[middle]
            is_random = middle == stop or rng.random() < 0.5
            if is_random:
                b = _random_span(pool, document, target - (a[1] - a[0]), rng)
                first = middle  # the sentences that A left start the next run
            else:
                b = bounds[middle], bounds[stop]
                first = stop
            yield Spans(*_truncate(a, b, room, rng), is_random)


def ordered_pairs(texts: list[TokenizedChunk], room: int, short_seq_prob: float, rng: random.Random) -> Iterator[Spans]:
    """Yields ALBERT's sentence-order pairs: two consecutive segments, swapped half of the time."""
    for _, bounds in texts:
        target, first = _target_length(room, short_seq_prob, rng), 0
        while first < len(bounds) - 2:  # a last sentence alone has no order
            stop = max(_fill(bounds, first, target), first + 2)
            middle = rng.randrange(first + 1, stop)
            a, b, swapped = (bounds[first], bounds[middle]), (bounds[middle], bounds[stop]), rng.random() < 0.5
            yield Spans(*_truncate(*((b, a) if swapped else (a, b)), room, rng), swapped)
            first = stop


def _target_length(room: int, short_seq_prob: float, rng: random.Random) -> int:
    """Returns `room`, or sometimes less, since the inputs of fine-tuning are often short."""
    return rng.randint(2, room) if rng.random() < short_seq_prob else room


def _fill(bounds: list[int], first: int, target: int) -> int:
    """Returns where the sentences from `first` reach `target` tokens, or run out. It takes at least one."""
    return bisect.bisect_left(bounds, bounds[first] + target, first + 1, len(bounds) - 1)


def _random_span(pool: list[TokenizedChunk], not_document: int, target: int, rng: random.Random) -> tuple[int, int]:
    document, bounds = rng.choice(pool)
    while document == not_document:
        document, bounds = rng.choice(pool)
    first = rng.randrange(len(bounds) - 1)
    return bounds[first], bounds[_fill(bounds, first, target)]


def _truncate(a: tuple[int, int], b: tuple[int, int], room: int, rng: random.Random) -> tuple[int, int, int, int]:
    """Truncates as if removing one token at a time from a random end of the longer span (B on a tie)."""
    a_length = min(a[1] - a[0], max(room - (b[1] - b[0]), (room + 1) // 2))
    b_length = min(b[1] - b[0], room - a_length)
    # One random bit for each token to remove: a 1 takes it from the front.
    a_start = a[0] + rng.getrandbits(a[1] - a[0] - a_length).bit_count()
    b_start = b[0] + rng.getrandbits(b[1] - b[0] - b_length).bit_count()
    return a_start, a_start + a_length, b_start, b_start + b_length
