"""Scores embeddings by search: where each query's matches rank among all the texts."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import Evaluation, Evaluator, Metrics, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row

SCALE = 20.0  # multiplies cosines before a softmax (1 / temperature), as in sentence-transformers
_GAINS = 1 / np.log2(np.arange(10) + 2)  # nDCG's discounts for the first ten ranks
_QUERIES_AT_ONCE = 256


class Result(NamedTuple):
    nearest: str
    rank: int | None  # of the first match, from 1; None if there is none to find
    scores: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Search:
    metrics: ClassVar = ("loss", "recall_at_1", "recall_at_10", "mrr", "ndcg_at_10")

    texts: list[str]  # distinct, with the documents first
    num_documents: int
    queries: list[int]  # each row's query, as an index into `texts`
    matches: list[np.ndarray]  # each row's matches, as indices into `texts`
    finds_itself: list[bool]  # whether a row's query is its own match; if not, the query is left out of its results
    description: str

    @classmethod
    def of_pairs(cls, groups: Sequence[Sequence[str]]) -> Self:
        """Each group is a query, its match and any negatives. A repeated query has the matches of all its groups."""
        documents = dict.fromkeys(text for group in groups for text in group[1:])
        places = {text: place for place, text in enumerate(documents | dict.fromkeys(group[0] for group in groups))}
        matches = defaultdict(set)
        for query, match, *_ in groups:
            matches[places[query]].add(places[match])
        queries = [places[group[0]] for group in groups]
        found, finds_itself = [np.array(list(matches[q])) for q in queries], [q in matches[q] for q in queries]
        return cls(list(places), len(documents), queries, found, finds_itself, f"its match among {len(documents):,}")

    @classmethod
    def by_label(cls, texts: Sequence[str], labels: Sequence[str]) -> Self:
        places, members = {text: place for place, text in enumerate(dict.fromkeys(texts))}, defaultdict(set)
        for text, label in zip(texts, labels, strict=True):
            members[label].add(places[text])
        if (alone := sum(len(members[label]) == 1 for label in labels)) == len(labels):
            raise InputError("No two dev texts share a label, so none can find another. Give or hold out more rows.")
        if alone:
            log.info(f"{alone:,} dev texts are the only ones of their label, so they are not scored as queries.")
        matches = {label: np.array(list(group)) for label, group in members.items()}
        queries, found = [places[text] for text in texts], [matches[label] for label in labels]
        description = f"texts with its label among the other {len(places) - 1:,}"
        return cls(list(places), len(places), queries, found, [False] * len(texts), description)

    def results(
        self, vectors: np.ndarray, similarities: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> list[Result]:
        results, documents = [], vectors[: self.num_documents]
        for first in range(0, len(self.queries), _QUERIES_AT_ONCE):
            scores = similarities(vectors[self.queries[first : first + _QUERIES_AT_ONCE]], documents)
            results += [self._result(row, cosines) for row, cosines in enumerate(scores, first)]
        return results

    def _result(self, row: int, cosines: np.ndarray) -> Result:
        if self.queries[row] < self.num_documents and not self.finds_itself[row]:
            cosines[self.queries[row]] = -np.inf
        nearest, right = self.texts[int(cosines.argmax())], cosines[self.matches[row]]
        if not len(best := -np.sort(-right[right > -np.inf])[: len(_GAINS)]):
            return Result(nearest, None, {})
        # A tie goes against the match, or a model that gave every text one vector would be perfect.
        ranks = 1 + np.arange(len(best)) + (np.delete(cosines, self.matches[row]) >= best[:, None]).sum(1)
        loss = np.logaddexp.reduce(SCALE * cosines, dtype=float) - np.logaddexp.reduce(SCALE * right, dtype=float)
        ndcg = _GAINS[ranks[ranks <= len(_GAINS)] - 1].sum() / _GAINS[: len(best)].sum()
        scores = loss, ranks[0] == 1, ranks[0] <= 10, 1 / ranks[0], ndcg
        return Result(nearest, int(ranks[0]), dict(zip(self.metrics, map(float, scores), strict=True)))


class RetrievalEvaluator(Evaluator):
    task: Embedding
    main_metric = "eval_ndcg_at_10"
    has_new_head = False

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self.evaluate(rows, examples, predictions).rescore(np.arange(len(rows)))

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        results = examples.metadata[0].results(predictions["embedding"], self.task.similarities)
        is_scored = np.array([result.rank is not None for result in results])
        scores = {name: np.array([result.scores.get(name, 0) for result in results]) for name in Search.metrics}

        def rescore(chosen: np.ndarray) -> Metrics:
            count = max(1, is_scored[chosen].sum())
            return {name: float(values[chosen].sum() / count) for name, values in scores.items()}

        row_results = [
            RowResult(row.get("text_pair") or str(row["label"]), result.nearest, (result.rank or 1) - 1)
            for row, result in zip(rows, results, strict=True)
        ]
        return Evaluation(rescore, {}, row_results)
