"""Scores embeddings: by search, or by how well the similarities of pairs follow their grades."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bert_tf.tasks import metrics
from bert_tf.tasks.evaluator import Evaluation, Evaluator, FittedHead, Metrics, RowResult, Trained
from bert_tf.tasks.examples import Arrays, Examples, Row
from bert_tf.tasks.retrieval import rotation
from bert_tf.tasks.retrieval.rows import grades_of, groups_of
from bert_tf.tasks.retrieval.search import SCALE, Search, Similarities
from bert_tf.text.base import BaseTokenizer


@dataclasses.dataclass(frozen=True)
class GradedPairs:
    texts: list[str]  # the distinct second texts, and then the distinct first ones
    first_query: int
    pairs: list[tuple[int, int]]  # each row's two texts, as indices into `texts`

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        firsts, seconds = zip(*groups_of(rows), strict=True)
        documents = {text: place for place, text in enumerate(dict.fromkeys(seconds))}
        queries = {text: place for place, text in enumerate(dict.fromkeys(firsts), len(documents))}
        pairs = [(queries[first], documents[second]) for first, second in zip(firsts, seconds, strict=True)]
        return cls([*documents, *queries], len(documents), pairs)

    def scores(self, vectors: np.ndarray, similarities: Similarities) -> np.ndarray:
        return np.array([similarities(vectors[[one]], vectors[[other]])[0, 0] for one, other in self.pairs], float)


class _VectorEvaluator(Evaluator):
    has_new_head = False

    def fitted_head(self, rows: Sequence[Row], tokenizer: BaseTokenizer, model: Trained) -> FittedHead | None:
        is_due = self.task.rotate and not self.task.is_rotated
        return rotation.fitted(self.task, rows, tokenizer, model) if is_due else None

    @property
    def fitted_settings(self) -> dict[str, Any]:
        return {name: getattr(self.task, name) for name in ("dense_sizes", "dense_activations", "is_rotated")}

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Metrics:
        return self.evaluate(rows, examples, predictions).rescore(np.arange(len(rows)))


class RetrievalEvaluator(_VectorEvaluator):
    main_metric = "eval_ndcg_at_10"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "recall_at_1": "The share of queries whose nearest text is a match.",
            "recall_at_10": "The share of queries with a match among their ten nearest texts.",
            "mrr": "The mean reciprocal rank: a query scores 1 if a match comes first, 1/2 if second, and so on.",
            "ndcg_at_10": "How near the top the matches are, within the first ten results. 1 is the best order.",
        }

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        search: Search = examples.metadata[0]
        results = search.results(predictions["embedding"], self.task.similarities)
        weights = np.array(
            [q.weight * (result.rank is not None) for q, result in zip(search.queries, results, strict=True)]
        )
        scores = {name: weights * [result.scores.get(name, 0) for result in results] for name in Search.metrics}

        def rescore(chosen: np.ndarray) -> Metrics:
            total = weights[chosen].sum() or 1
            return {name: float(values[chosen].sum() / total) for name, values in scores.items()}

        row_results = [
            RowResult(row.get("text_pair") or str(row["label"]), result.nearest, (result.rank or 1) - 1)
            for row, result in zip(rows, results, strict=True)
        ]
        return Evaluation(rescore, {}, row_results)


class GradesEvaluator(_VectorEvaluator):
    main_metric = "eval_spearman"

    @property
    def meanings(self) -> dict[str, str]:
        return {
            "spearman": "How well the similarities put the pairs in the order of their grades. 1 is perfect.",
            "pearson": "The linear correlation of the pairs' similarities with their grades.",
        }

    def evaluate(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        grades = np.array(grades_of(rows))
        scores = examples.metadata[0].scores(predictions["embedding"], self.task.similarities)

        def rescore(chosen: np.ndarray) -> Metrics:
            return self._metrics(grades[chosen], scores[chosen]) | {"loss": _cosent(grades[chosen], scores[chosen])}

        # A row's error is how far its similarity lies outside those that its grade would have in a perfect order.
        in_order, ranked = np.sort(scores), np.sort(grades)
        lowest, highest = in_order[ranked.searchsorted(grades)], in_order[ranked.searchsorted(grades, "right") - 1]
        errors = np.abs(scores - scores.clip(lowest, highest))
        row_results = [
            RowResult(*result) for result in zip(grades.tolist(), scores.tolist(), errors.tolist(), strict=True)
        ]
        return Evaluation(rescore, self._baseline(grades), row_results)

    def _metrics(self, grades: np.ndarray, scores: np.ndarray) -> Metrics:
        return {"spearman": metrics.spearman(grades, scores), "pearson": metrics.pearson(grades, scores)}

    def _baseline(self, grades: np.ndarray) -> Metrics:
        return {}


class DuplicatesEvaluator(GradesEvaluator):
    """For pairs whose grades are 0 and 1."""

    main_metric = "eval_average_precision"

    def _metrics(self, grades: np.ndarray, scores: np.ndarray) -> Metrics:
        return {"average_precision": metrics.average_precision(grades, scores)} | super()._metrics(grades, scores)

    def _baseline(self, grades: np.ndarray) -> Metrics:
        return {"average_precision": float(grades.mean())}


def _cosent(grades: np.ndarray, scores: np.ndarray) -> float:
    """Returns `losses.cosent` of all the rows as one batch. Sorting saves comparing each two."""
    order = np.argsort(grades)
    grades, logits = grades[order], SCALE * scores[order]
    lower = np.r_[-np.inf, np.logaddexp.accumulate(logits)][grades.searchsorted(grades)]
    return float(np.logaddexp.reduce(np.r_[0, lower - logits]))
