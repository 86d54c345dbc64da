"""Scores a tagger: by whole entities as conlleval does, or word by word if the tags mark no entities."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.evaluator import ClassCounts, Decisions, Evaluation, Evaluator, Metrics, RowResult, Span
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.tagging import cuts, tag_schemes, tag_words
from bert_tf.tasks.tagging.splitting import tags_for
from bert_tf.tasks.tagging.tag_schemes import Tags
from bert_tf.text.base import Spans

if TYPE_CHECKING:
    from bert_tf.tasks.tagging.task import Tagging

_NOTHING = "(none)"


class Comparison(NamedTuple):
    text: str
    spans: Spans
    true: list[str]
    predicted: list[str]

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


class TaggingEvaluator(Evaluator):
    task: "Tagging"

    @property
    def main_metric(self) -> str:
        return "eval_f1" if self.task.finds_entities else "eval_accuracy"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "accuracy": "The share of words that get the right tag.",
            "precision": "The share of predicted entities that are right, in their type and at both ends.",
            "recall": "The share of true entities that the model finds, with their type and both ends.",
            "f1": "The harmonic mean of precision and recall, which is high only if both are.",
        }

    def compare(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> list[Comparison]:
        """Aligns the true and the predicted tags. If a labelled span ends inside a word, the word is split there."""
        compared, tagged = [], self.task.tagged(examples, predictions)
        for row, true, (sentence, predicted) in zip(rows, self.task.written_tags(rows), tagged, strict=True):
            words = sentence.spans
            if row.get(tag_words.FROM_SPANS):
                given = tag_words.given_spans(row, true)
                words = cuts.at(words, (edge for span in given for edge in span[:2]))
                true = tags_for(words, given)
                if words != sentence.spans:
                    predicted = tags_for(words, tag_words.labelled_spans(sentence.spans, predicted))
            compared.append(Comparison(sentence.text, words, true, predicted))
        return compared

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self._scores(_counts(*_columns(self.compare(rows, examples, predictions))))

    def _scores(self, counts: np.ndarray) -> Metrics:
        right, words, *entities = counts.sum(0)
        by_entity = zip(("precision", "recall", "f1"), map(float, metrics.precision_recall_f1(*entities)), strict=True)
        return {"accuracy": float(right / max(1, words)), **dict(by_entity if self.task.finds_entities else ())}

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        compared, by_entity = self.compare(rows, examples, predictions), self.task.finds_entities
        true, predicted = _columns(compared)
        counts, frequencies = _counts(true, predicted), Counter(tag for tags in true for tag in tags)
        commonest = max(frequencies, key=frequencies.__getitem__, default="")
        labels, by_label = tag_schemes.counts(true, predicted, by_entity)
        cases = zip(compared, _least_certain_words(examples, predictions), strict=True)
        return Evaluation(
            lambda chosen: self._scores(counts[chosen]),
            self._scores(_counts(true, [[commonest] * len(tags) for tags in true])),
            [_row_result(sentence, by_entity)._replace(confidence=confidence) for sentence, confidence in cases],
            word_decisions(examples, predictions),
            class_counts=ClassCounts(labels, *by_label),
        )

    def reports(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, str]:
        true, predicted = _columns(compared := self.compare(rows, examples, predictions))
        labels, counts = tag_schemes.counts(true, predicted, self.task.finds_entities)
        return {
            "tag_report.txt": f"{self.description(true)}\n{metrics.report(labels, *counts)}",
            "dev_predictions.conll": conll_text(compared),
        }

    def description(self, true: list[list[str]]) -> str:
        if not self.task.finds_entities:
            return "Scoring word by word, since the tags are not like B-PER and so mark no entities."
        return (
            f"Scoring whole entities from {tag_schemes.scheme_name(true)} tags as conlleval does: type and both ends "
            "must match, and a stray I begins an entity."
        )

    def has_placeholders(self, rows: Sequence[Row], examples: Examples) -> bool:
        tags = set().union(*self.task.true_tags(rows))
        is_filler = len(tags) == 1 and (tags == {tag_schemes.OUTSIDE} or not self.task.finds_entities)
        return is_filler or tags.isdisjoint(self.task.labels)


def word_decisions(examples: Examples, predictions: Arrays) -> Decisions:
    by_example = zip(predictions["logits"], examples.lengths, strict=True)
    logits, targets = np.concatenate([padded[:length] for padded, length in by_example]), examples.tokens["targets"]
    return Decisions(logits[targets > 0], targets[targets > 0] - 1)


def _least_certain_words(examples: Examples, predictions: Arrays) -> list[float]:
    """Returns, for each row, the lowest probability that a word's predicted tag has."""
    lowest: dict[int, float] = {}
    for window, logits, best in zip(examples.metadata, predictions["logits"], predictions["best"], strict=True):
        chosen = np.take_along_axis(metrics.softmax(logits[window.positions]), best[window.positions, None], 1)
        lowest[window.row] = float(chosen.min(initial=lowest.get(window.row, 1.0)))
    return list(lowest.values())


def conll_text(sentences: Sequence[Comparison]) -> str:
    return tag_schemes.conll_text([sentence.words for sentence in sentences], *_columns(sentences))


def _columns(sentences: Sequence[Comparison]) -> tuple[list[list[str]], list[list[str]]]:
    return [sentence.true for sentence in sentences], [sentence.predicted for sentence in sentences]


def _counts(true: Sequence[Tags], predicted: Sequence[Tags]) -> np.ndarray:
    """Returns [sentences, 5]: right words, all words, right entities, predicted entities and true entities."""

    def count(wanted: Tags, found: Tags) -> tuple[int, ...]:
        entities, guesses = set(tag_schemes.entities(wanted)), set(tag_schemes.entities(found))
        right = sum(one == other for one, other in zip(wanted, found, strict=True))
        return right, len(wanted), len(entities & guesses), len(guesses), len(entities)

    return np.array([count(*pair) for pair in zip(true, predicted, strict=True)])


def _row_result(sentence: Comparison, by_entity: bool) -> RowResult:
    text, words, true, predicted = sentence

    def labels_by_span(tags: Tags) -> dict[tuple[int, int], str]:
        found = tag_schemes.entities(tags) if by_entity else [(tag, i, i + 1) for i, tag in enumerate(tags)]
        return {(words[first][0], words[stop - 1][1]): label for label, first, stop in found}

    def to_highlight(labels: dict[tuple[int, int], str]) -> list[Span]:
        return [(*span, label) for span, label in labels.items() if by_entity or wanted[span] != found[span]]

    wanted, found = labels_by_span(true), labels_by_span(predicted)
    pairs = [(wanted.get(span, _NOTHING), found.get(span, _NOTHING)) for span in wanted | found]
    error = sum(one != other for one, other in pairs)
    return RowResult(list(true), list(predicted), error, pairs, text, to_highlight(wanted), to_highlight(found))
