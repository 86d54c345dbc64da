"""Scores embeddings by search: where each query's matches rank among all the documents."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.tasks.examples import Row
from bert_tf.tasks.retrieval.rows import groups_of, labels_of

SCALE = 20.0  # multiplies cosines before a softmax (1 / temperature), as in sentence-transformers
_DISCOUNTS = 1 / np.log2(np.arange(10) + 2)  # nDCG's, for the first ten ranks
_QUERIES_AT_ONCE = 256

Similarities = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Query(NamedTuple):
    """One row's search. Texts are given by their indices in `Search.texts`."""

    text: int
    matches: np.ndarray
    gains: np.ndarray  # of each match, for nDCG
    left_out: int | None = None  # the document that is the query itself
    stand_in: int | None = None  # is searched in place of the one match, which has the query in it
    weight: float = 1.0


class Result(NamedTuple):
    nearest: str
    rank: int | None  # of the first match, from 1; None if there is none to find
    scores: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Search:
    metrics: ClassVar = ("loss", "recall_at_1", "recall_at_10", "mrr", "ndcg_at_10")

    texts: list[str]  # the documents that are searched, then any stand-ins, then the queries that are no documents
    num_documents: int
    first_query: int
    queries: list[Query]  # one for each row
    description: str

    @property
    def matches(self) -> list[np.ndarray]:
        return [query.matches for query in self.queries]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        labels, groups = labels_of(rows), groups_of(rows)
        if labels:
            return cls.by_label([texts[0] for texts in groups], labels)
        if all("passage" in row for row in rows):
            return cls._of_passages(groups, [row["passage"] for row in rows])
        if not (corpus := rows[0].get("corpus")):
            return cls.of_pairs(groups)
        search = cls.of_pairs(groups, corpus.texts, [row.get("relevance", 1.0) for row in rows])
        counts = Counter(query.text for query in search.queries)  # BEIR averages over queries, not over their matches
        return dataclasses.replace(search, queries=[q._replace(weight=1 / counts[q.text]) for q in search.queries])

    @classmethod
    def of_pairs(cls, groups: Sequence[Sequence[str]], corpus: Sequence[str] = (), gains: Sequence[float] = ()) -> Self:
        """Each group is a query, its match and any negatives. A repeated query has the matches of all its groups."""
        documents = _places([*(text for group in groups for text in group[1:]), *corpus])
        matches: dict[str, dict[int, float]] = defaultdict(dict)
        for (query, match, *_), gain in zip(groups, gains or [1.0] * len(groups), strict=True):
            matches[query][documents[match]] = gain
        queries = {}
        for place, (text, found) in enumerate(matches.items(), len(documents)):
            left_out = None if documents.get(text) in found else documents.get(text)
            queries[text] = Query(place, np.array(list(found)), np.array(list(found.values())), left_out)
        by_row, count = [queries[group[0]] for group in groups], len(documents)
        return cls([*documents, *queries], count, count, by_row, f"its match among {count:,}")

    @classmethod
    def _of_passages(cls, groups: Sequence[Sequence[str]], passages: Sequence[str]) -> Self:
        """Each query was cut from a passage. It must find the rest of that one, among the other passages."""
        documents, rows = _places(passages), len(groups)
        count, texts = len(documents), [*documents, *(group[1] for group in groups), *(group[0] for group in groups)]
        queries = [
            Query(count + rows + row, np.array([documents[passage]]), np.ones(1), stand_in=count + row)
            for row, passage in enumerate(passages)
        ]
        return cls(texts, count, count + rows, queries, f"the rest of its passage among {count:,}")

    @classmethod
    def by_label(cls, texts: Sequence[str], labels: Sequence[str]) -> Self:
        places, members = _places(texts), defaultdict(set)
        for text, label in zip(texts, labels, strict=True):
            members[label].add(places[text])
        if (alone := sum(len(members[label]) == 1 for label in labels)) == len(labels):
            raise InputError("No two dev texts share a label, so none can find another. Give or hold out more rows.")
        if alone:
            log.info(f"{alone:,} dev texts are the only ones of their label, so they are not scored as queries.")
        matches = {label: (np.array(list(group)), np.ones(len(group))) for label, group in members.items()}
        pairs = zip(texts, labels, strict=True)
        queries = [Query(places[text], *matches[label], left_out=places[text]) for text, label in pairs]
        description = f"texts with its label among the other {len(places) - 1:,}"
        return cls(list(places), len(places), len(places), queries, description)

    def results(self, vectors: np.ndarray, similarities: Similarities) -> list[Result]:
        results, documents = [], vectors[: self.num_documents]
        for first in range(0, len(self.queries), _QUERIES_AT_ONCE):
            queries = self.queries[first : first + _QUERIES_AT_ONCE]
            for query, cosines in zip(
                queries, similarities(vectors[[q.text for q in queries]], documents), strict=True
            ):
                if query.stand_in is not None:
                    cosines[query.matches] = similarities(vectors[[query.text]], vectors[[query.stand_in]])[0]
                if query.left_out is not None:
                    cosines[query.left_out] = -np.inf
                results.append(self._result(query, cosines))
        return results

    def _result(self, query: Query, cosines: np.ndarray) -> Result:
        top, right = int(cosines.argmax()), cosines[query.matches]
        nearest = self.texts[query.stand_in if query.stand_in is not None and top in query.matches else top]
        if not len(found := np.flatnonzero(right > -np.inf)):
            return Result(nearest, None, {})
        best = found[np.argsort(-right[found], kind="stable")[: len(_DISCOUNTS)]]
        # A tie goes against the match, or a model that gave every text one vector would be perfect.
        ranks = 1 + np.arange(len(best)) + (np.delete(cosines, query.matches) >= right[best, None]).sum(1)
        loss = np.logaddexp.reduce(SCALE * cosines, dtype=float) - np.logaddexp.reduce(SCALE * right, dtype=float)
        counts, ideal = ranks <= len(_DISCOUNTS), -np.sort(-query.gains[found])[: len(best)]
        ndcg = query.gains[best[counts]] @ _DISCOUNTS[ranks[counts] - 1] / (ideal @ _DISCOUNTS[: len(best)])
        scores = loss, ranks[0] == 1, ranks[0] <= 10, 1 / ranks[0], ndcg
        return Result(nearest, int(ranks[0]), dict(zip(self.metrics, map(float, scores), strict=True)))


def _places(texts: Sequence[str]) -> dict[str, int]:
    return {text: place for place, text in enumerate(dict.fromkeys(texts))}
