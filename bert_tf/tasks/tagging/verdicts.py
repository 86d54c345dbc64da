"""A tagger's answers beside the true tags."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.evaluator import Metrics, RowResult, Span
from bert_tf.tasks.tagging import tag_schemes
from bert_tf.tasks.tagging.tag_schemes import Tags
from bert_tf.text.base import Spans

_NOTHING = "(none)"


class Comparison(NamedTuple):
    """A sentence's true and predicted tags, on the same words."""

    text: str
    spans: Spans
    true: list[str]
    predicted: list[str]

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


def conll_text(sentences: Sequence[Comparison]) -> str:
    return tag_schemes.conll_text([own.words for own in sentences], *columns(sentences))


def columns(sentences: Sequence[Comparison]) -> tuple[list[list[str]], list[list[str]]]:
    """The true tags, and the predicted ones."""
    return [own.true for own in sentences], [own.predicted for own in sentences]


def tallies(true: Sequence[Tags], predicted: Sequence[Tags]) -> np.ndarray:
    """[sentences, 5]: the words that are right, all words; and the entities that are right, predicted and true."""

    def tally(wanted: Tags, found: Tags) -> tuple[int, ...]:
        entities, guesses = set(tag_schemes.entities(wanted)), set(tag_schemes.entities(found))
        right = sum(one == other for one, other in zip(wanted, found, strict=True))
        return right, len(wanted), len(entities & guesses), len(guesses), len(entities)

    return np.array([tally(*pair) for pair in zip(true, predicted, strict=True)])


def scores(own: np.ndarray, by_entity: bool) -> Metrics:
    """From some sentences' `tallies`."""
    right, words, *entities = own.sum(0)
    of_entities = zip(("precision", "recall", "f1"), map(float, metrics.precision_recall_f1(*entities)), strict=True)
    return {"accuracy": float(right / max(1, words)), **dict(of_entities if by_entity else ())}


def commonest(true: Sequence[Tags]) -> list[Tags]:
    tag = max(counts := Counter(tag for tags in true for tag in tags), key=counts.__getitem__, default="")
    return [[tag] * len(tags) for tags in true]


def verdict(sentence: Comparison, by_entity: bool) -> RowResult:
    text, words, true, predicted = sentence

    def named(tags: Tags) -> dict[tuple[int, int], str]:
        found = tag_schemes.entities(tags) if by_entity else [(tag, i, i + 1) for i, tag in enumerate(tags)]
        return {(words[first][0], words[stop - 1][1]): label for label, first, stop in found}

    def marked(own: dict[tuple[int, int], str]) -> list[Span]:
        return [(*place, label) for place, label in own.items() if by_entity or wanted[place] != found[place]]

    wanted, found = named(true), named(predicted)
    pairs = [(wanted.get(place, _NOTHING), found.get(place, _NOTHING)) for place in wanted | found]
    error = sum(one != other for one, other in pairs)
    return RowResult(list(true), list(predicted), error, pairs, text, marked(wanted), marked(found))
