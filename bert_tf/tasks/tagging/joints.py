"""Learns which punctuation the training data keeps inside a word, as in 12.50, so that raw text is split alike.

A joint is a run of punctuation with the class of the character on each side: 9 for a digit, a for a letter, and a space
for neither. So 12.50 has the joint "9.9", and #tbt has " #a".
"""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Sequence

from bert_tf.text.base import Spans

_RUN = re.compile(r"(?:[^\w\s]|_)+")
_QUOTES = re.compile("['\"‘’“”]")  # at a word's edge, these may just be quoting it


def learn(sentences: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """Returns the joints that lie inside a word more often than between two."""
    votes: collections.Counter[str] = collections.Counter()
    for words in sentences:
        text, edges = "".join(words), set(itertools.accumulate(map(len, words), initial=0))
        for run in _RUN.finditer(text):
            before, after = _class_at(text, run.start() - 1), _class_at(text, run.end())
            left, right = run.start() not in edges, run.end() not in edges
            if " " not in (before, after):
                votes[before + run[0] + after] += 1 if left and right else -1
            if not left and after != " ":
                votes[f" {run[0]}{after}"] += 1 if right else -1
            if not right and before != " ":
                votes[f"{before}{run[0]} "] += 1 if left else -1
    return tuple(sorted(joint for joint, n in votes.items() if n > 0 and not (" " in joint and _QUOTES.search(joint))))


def joined(text: str, words: Spans, joints: Collection[str]) -> Spans:
    """Merges the `words` that meet at a joint. They come from BERT's splitting, which isolates all punctuation."""
    inner: set[int] = set()
    for run in _RUN.finditer(text) if joints else ():
        if (joint := _class_at(text, run.start() - 1) + run[0] + _class_at(text, run.end())) in joints:
            inner.update(range(run.start() + (joint[0] == " "), run.end() + (joint[-1] != " ")))
    whole: Spans = []
    for start, end in words:
        if start in inner and whole and whole[-1][1] == start:
            start = whole.pop()[0]
        whole.append((start, end))
    return whole


def _class_at(text: str, index: int) -> str:
    character = text[index : index + 1] if index >= 0 else ""
    return "9" if character.isdigit() else "a" if character.lower() != character.upper() else " "
