"""Learns where to cut words of raw text, for training data whose spans begin or end inside a word.

In a script without spaces, a span can end anywhere, so each character becomes a word. In other scripts that is rare,
and cutting every word would spoil its tokens, so the places to cut are learned as rules.

A rule is three parts joined by spaces: "A" for a capitalized word or else "a", the letters before the cut, and those
after it. ^ and $ mark the word's ends. So "A  s$" cuts Berlins and Hamburgs, but not "was". A rule has at most three
letters on a side, since a model folder must not hold the training text.
"""

import bisect
import collections
import itertools
import re
import unicodedata
from collections.abc import Iterable

from bert_tf.text.base import Spans
from bert_tf.text.scripts import UNSPACED

_UNSPACED = re.compile(f"[{UNSPACED}]")
# How many letters a rule reads before and after a span's end, the most general first. At a start they are mirrored.
_END_SHAPES = ((0, 2), (0, 3), (1, 3), (2, 3), (3, 3))
_SHAPES = {*_END_SHAPES, *(shape[::-1] for shape in _END_SHAPES)}
_MIN_PRECISION = 0.1  # the least share of a rule's cuts in the training words that spans must need. A guess
_UNSPACED_SHARE = 0.01  # of the training characters; less is an emoticon or a quoted name


def at(words: Spans, places: Iterable[int]) -> Spans:
    """Splits the words at any of the `places` that lie inside one."""
    ordered = sorted(set(places))
    parts: Spans = []
    for start, end in words:
        inner = ordered[bisect.bisect_right(ordered, start) : bisect.bisect_left(ordered, end)]
        parts += itertools.pairwise([start, *inner, end])
    return parts


def needs_characters(texts: Iterable[tuple[str, Spans]]) -> bool:
    """Whether these texts, each with its spans, are in a script without spaces, or have a span in one."""
    unspaced = total = 0
    for text, spans in texts:
        if any(_UNSPACED.search(text, max(0, edge - 1), edge + 1) for span in spans for edge in span):
            return True
        unspaced, total = unspaced + len(_UNSPACED.findall(text)), total + len(text)
    return unspaced > _UNSPACED_SHARE * total


def around_characters(text: str, words: Spans) -> Spans:
    """Makes a word of each character of a script without spaces, with its marks, such as Thai's vowel signs."""
    places = []
    for found in _UNSPACED.finditer(text):
        if not _is_attached(found[0]):
            end = found.end()
            while end < len(text) and _is_attached(text[end]):
                end += 1
            places += [found.start(), end]
    return at(words, places)


def _is_attached(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf")


def learn(texts: Iterable[tuple[str, Spans, Spans]]) -> tuple[str, ...]:
    """Returns the most general rules that make every cut that a span needs. Each item is (text, words, spans)."""
    counts: collections.Counter[str] = collections.Counter()
    needed: collections.Counter[tuple[str, int, bool]] = collections.Counter()  # a word, a place, whether a span ends
    for text, words, spans in texts:
        counts.update(text[start:end] for start, end in words)
        for edge, is_end in {edge: is_end for span in spans for is_end, edge in enumerate(span)}.items():
            index = bisect.bisect_left(words, (edge,)) - 1
            if index >= 0 and edge < words[index][1]:
                start, end = words[index]
                needed[text[start:end], edge - start, bool(is_end)] += 1

    useful: collections.Counter[str] = collections.Counter()
    for (word, place, _), count in needed.items():
        useful.update(dict.fromkeys(_rules(word, place, _SHAPES), count))
    made: collections.Counter[str] = collections.Counter()
    for word, count in counts.items() if needed else ():
        for place in range(1, len(word)):
            made.update(dict.fromkeys(useful.keys() & _rules(word, place, _SHAPES), count))

    def chosen(word: str, place: int, is_end: bool) -> str:
        rules = _rules(word, place, (shape if is_end else shape[::-1] for shape in _END_SHAPES))
        return next((rule for rule in rules if useful[rule] >= _MIN_PRECISION * made[rule]), rules[-1])

    return tuple(sorted({chosen(*cut) for cut in needed}))


def by_rules(text: str, words: Spans, rules: frozenset[str]) -> Spans:
    if not rules:
        return words
    inner = ((start, text[start:end], place) for start, end in words for place in range(1, end - start))
    return at(words, (start + i for start, word, i in inner if not rules.isdisjoint(_rules(word, i, _SHAPES))))


def _rules(word: str, place: int, shapes: Iterable[tuple[int, ...]]) -> list[str]:
    """Returns, for each shape, the rule that cuts this word at this place."""
    before, after = "^" + word[max(0, place - 3) : place], word[place : place + 3] + "$"
    case = "A" if word[0].isupper() else "a"
    return [f"{case} {before[-left:] if left else ''} {after[:right]}" for left, right in shapes]
