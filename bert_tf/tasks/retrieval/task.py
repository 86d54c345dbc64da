"""Trains embeddings: a text must be nearer to its match than to the others, or as near as a grade says.

A training example is K texts end to end: a query, its match, and any hard negatives. Its fields are:

    text_starts   [R, S, K]   counted from the example's start
    targets       [R, S, K]   a number from 1 that equal texts share, as do texts of one label; 0 for no text.
                              A graded pair has its grade's rank instead, from 1 for the lowest
"""

import dataclasses
import zlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.options import option, setting
from bert_tf.tasks import starting_models
from bert_tf.tasks.base import Settings, from_settings
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Examples, Row, as_branches
from bert_tf.tasks.retrieval import prompts
from bert_tf.tasks.retrieval.evaluator import DuplicatesEvaluator, GradedPairs, GradesEvaluator, RetrievalEvaluator
from bert_tf.tasks.retrieval.rows import are_symmetric, check_can_train, grades_of, groups_of, labels_of
from bert_tf.tasks.retrieval.search import Search
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup, text_key
from bert_tf.text.base import BaseTokenizer

_CLASS_SIZE = 10  # the mean number of rows from which labels count as classes. A guess
_MOST_NEGATIVES = 7  # that --auto keeps of a row, since memory grows with the square of an example's length. A guess
_FEWEST_DOCUMENTS = 10  # to hold out whole ones. Of fewer, such as one book, passages are held out. A guess
_KEEPS_QUERY = 10  # one passage in this many keeps its query, so that equal words still count (Lee et al. 2019)
_EVALUATORS: dict[str, type[Evaluator]] = {
    "search": RetrievalEvaluator,
    "grades": GradesEvaluator,
    "labels of 0 and 1": DuplicatesEvaluator,
}
_ALSO_GRADES = ("labels of 0 and 1", "grades")  # a few graded rows may happen to have only those two


class Retrieval(Embedding, SupervisedTask):
    """It has the name and the settings of `Embedding`, so any model that gives vectors can be scored and trained."""

    network_class = "bert_tf.tasks.retrieval.network:RetrievalNetwork"
    reader_class = "bert_tf.data.datasets.pairs:PairReader"

    pooling: str = option(
        "mean",
        "How the tokens' states become one vector. By default, as the model records, or else mean.",
        fixed_for="model",
        inferred=True,
    )
    # Training that began without these two keeps to the default prompt, as None says.
    query_prompt: str | None = option(None, "The prefix of each query, as in 'query: '. By default, the model's.")
    document_prompt: str | None = option(None, "The prefix of each document. By default, the model's.")
    matryoshka: bool = option(False, "Also train the first half and quarter of each vector to work alone.")
    rotate: bool = option(
        False, "After training, rotate the vectors so that their first dimensions say the most.", fixed_for=None
    )
    is_rotated: bool = setting(False, fixed_for=None)
    max_negatives: int | None = option(None, "The most hard negatives of a row to train on.", at_least=0)
    has_grades: bool = False  # whether the training rows are graded pairs, which decides the loss
    scored_by: str = setting("search", fixed_for=None)  # the rows to score decide it, so it is never stored

    @property
    def evaluator(self) -> Evaluator:
        return _EVALUATORS[self.scored_by](self)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "scored_by"}

    @classmethod
    def starting_models(cls, rows: Sequence[Row], has_accelerator: bool) -> dict[str, str]:
        return starting_models.FOR_VECTORS

    @classmethod
    def for_training(cls, setup: TrainingSetup) -> SupervisedTask:
        """Training keeps the starting model's pooling, Dense layers and prompts."""
        checkpoint, given = setup.checkpoint, setup.settings
        model = from_settings(Embedding, checkpoint.settings if "pooling" in checkpoint.settings else {})
        if given.get("pooling", model.pooling) != model.pooling or model.unsupported:
            model = model.with_pooling(given.get("pooling"))
        model.size(checkpoint.require_config())  # which refuses a pooling that the model cannot have
        check_can_train(setup.rows)
        model = model.replace(normalize=True, has_pooler=POOLER in checkpoint.weights)
        if not setup.resumed or setup.resumed.get("query_prompt") is not None:
            model = prompts.for_training(model, given, are_symmetric(setup.rows))
            query, document = model.for_role("query").prompt, model.for_role("document").prompt
            setup = setup.with_defaults(query_prompt=query, document_prompt=document)
        from_rows = {"has_grades": bool(grades_of(setup.rows)), "scored_by": scoring_of(setup.dev or setup.rows)}
        return super().for_training(setup.with_defaults(**dataclasses.asdict(model), **from_rows))

    def auto_settings(self, setup: TrainingSetup) -> dict[str, Any]:
        has_many = max(map(len, groups_of(setup.rows))) > 2 + _MOST_NEGATIVES
        negatives = {"max_negatives": _MOST_NEGATIVES} if has_many else {}
        metric = {} if self.scored_by == "search" else {"best_metric": self.evaluator.main_metric}
        return super().auto_settings(setup) | {"rotate": True} | negatives | metric

    def with_pooling(self, pooling: str | None) -> Self:
        """Naming a model's own pooling keeps its rotation, which would otherwise go as any Dense layer does."""
        return super().with_pooling(None if self.is_rotated and pooling == self.pooling else pooling)

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        return bool(self.dense_sizes)

    def with_options(
        self, given: Settings, labelled: Sequence[Row] | None = None, stored: Mapping[str, Any] = {}
    ) -> Self:
        task = super().with_options({name: value for name, value in given.items() if name != "scored_by"})
        task = prompts.with_given(task, given, bool(labelled) and are_symmetric(labelled or ()))
        return task.replace(scored_by=scoring_of(labelled) if labelled else given.get("scored_by", self.scored_by))

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        """Labels with many rows are classes, and a share of each is held out. Small ones are held out whole."""
        if set(grades := grades_of(rows)) == {0, 1}:
            return [[f"{grade:g}"] for grade in grades]
        labels = labels_of(rows)
        are_classes = labels and len(labels) >= _CLASS_SIZE * len(set(labels))
        return [[label] for label in labels] if are_classes else super().labels_in(rows)

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        """Rows that share a text or a document stay together, and so do the rows that those link in turn."""
        from scipy.cluster.hierarchy import DisjointSet  # here, since SciPy is slow to load

        if (labels := labels_of(rows)) and any(self.labels_in(rows)):
            return super().group_keys(rows)
        links: list[tuple[Hashable, Hashable]]
        if all("passage" in row for row in rows):  # not by their queries: a stock phrase would link all documents
            unit = "document" if len({row["document"] for row in rows}) >= _FEWEST_DOCUMENTS else "passage"
            links = [(text_key(row, ["passage"]), text_key(row, [unit])) for row in rows]
        else:
            matches = (text_key({"text": text}, ["text"]) for text in labels or [g[1] for g in groups_of(rows)])
            links = list(zip(super().group_keys(rows), matches, strict=True))
        groups = DisjointSet(text for link in links for text in link)
        for link in links:
            groups.merge(*link)
        return [groups[text] for text, _ in links]

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """For evaluation, the examples are the distinct texts. Their one item of metadata says how to compare them."""
        self.with_pooling(None)  # which refuses a model whose vectors we cannot compute
        if training:
            return self._to_train(rows, tokenizer)
        if (fitting := scoring_of(rows)) != self.scored_by and (fitting, self.scored_by) != _ALSO_GRADES:
            raise InputError(f"These rows are scored by {fitting}, and this run by {self.scored_by}. Use `evaluate`.")
        contest: Search | GradedPairs = Search.of(rows) if fitting == "search" else GradedPairs.of(rows)
        if isinstance(contest, Search):
            log.info(f"Scoring by search: each text looks for {contest.description}.")
            if contest.num_documents == 1:
                log.warning("There is only one text to find, so any model scores 1. Give or hold out more rows.")
        are_queries = np.arange(len(contest.texts)) >= contest.first_query
        examples = _encoded(contest.texts, are_queries, *prompts.sides(self, are_symmetric(rows)), tokenizer)
        return dataclasses.replace(examples, metadata=[contest])

    def _to_train(self, rows: Sequence[Row], tokenizer: BaseTokenizer) -> Examples:
        first, other = (self, self) if self.query_prompt is None else prompts.sides(self, are_symmetric(rows))
        labels, grades, groups = labels_of(rows), grades_of(rows), groups_of(rows)
        if bool(grades) != self.has_grades:
            raise InputError("Graded pairs and matches need different losses. Train on one kind of rows at a time.")
        if labels:
            queries = [texts[0] for texts in groups]
            labels = _one_label_a_text(_plain(first, queries, tokenizer), labels)
            groups = _paired(queries, labels)
        if passages := [row["passage"] for row in rows if "passage" in row]:
            pairs = zip(groups, passages, strict=True)
            groups = [[query, rest if _hash(query) % _KEEPS_QUERY else whole] for (query, rest), whole in pairs]
        if self.max_negatives is not None:
            groups = [group[: 2 + self.max_negatives] for group in groups]
        exists = np.arange(max(map(len, groups))) < np.array(list(map(len, groups)))[:, None]
        flat = [text for group in groups for text in group]
        texts = _encoded(flat, exists.nonzero()[1] == 0, first, other, tokenizer)

        targets = np.zeros(exists.shape, np.int32)
        if grades:
            targets[:] = 1 + np.unique(grades, return_inverse=True)[1][:, None]
        else:
            keys: list = [label for label in labels or passages for _ in range(2)]
            if not keys:  # compare texts by their token ids, since the model sees nothing else, but under one prompt
                alike = texts if first == other else _plain(other, flat, tokenizer)
                keys = [ids.tobytes() for ids in alike.split("input_ids")]
            numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
            targets[exists] = [numbers[key] for key in keys]
        examples, starts = as_branches(texts, exists)
        return dataclasses.replace(
            examples.with_fields(text_starts=starts, targets=targets),
            memory_factor=max(1, int(examples.lengths.max()) ** 2 // 512**2),  # attention's, in sequences of 512 tokens
            summary=f"{texts.lengths.mean():.0f} tokens a text on average, of {self.max_seq_length} allowed",
        )

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if isinstance(contest := examples.metadata[0], GradedPairs):
            return [
                {"similarity": score} for score in contest.scores(predictions["embedding"], self.similarities).tolist()
            ]
        if not isinstance(contest, Search):
            return super().decode(examples, predictions, tokenizer)
        results = contest.results(predictions["embedding"], self.similarities)
        return [{"found": result.nearest, "rank": result.rank} for result in results]


def scoring_of(rows: Sequence[Row]) -> str:
    grades = set(grades_of(rows))
    return "search" if not grades else "labels of 0 and 1" if grades <= {0, 1} else "grades"


def _plain(task: Embedding, texts: Sequence[str], tokenizer: BaseTokenizer) -> Examples:
    return task.featurize([{"text": text} for text in texts], tokenizer)


def _encoded(
    texts: Sequence[str], are_queries: np.ndarray, query: Embedding, document: Embedding, tokenizer: BaseTokenizer
) -> Examples:
    """Tokenizes the texts in order, each with the prompt and the length of its side."""
    if query == document:
        return _plain(query, texts, tokenizer)
    places = np.flatnonzero(are_queries), np.flatnonzero(~are_queries)
    parts = [
        _plain(task, [texts[i] for i in own.tolist()], tokenizer)
        for task, own in zip((query, document), places, strict=True)
    ]
    order, cut = np.argsort(np.concatenate(places)).tolist(), [*parts[0].metadata, *parts[1].metadata]
    examples = Examples.joined(parts).reordered(order)
    return dataclasses.replace(examples, metadata=[cut[index] for index in order], num_truncated=sum(cut))


def _one_label_a_text(texts: Examples, labels: list[str]) -> list[str]:
    """Gives a repeated text its first label. Under two labels, it would be a negative for itself."""
    first: dict[bytes, str] = {}
    kept = [first.setdefault(ids.tobytes(), label) for ids, label in zip(texts.split("input_ids"), labels, strict=True)]
    if changed := sum(one != other for one, other in zip(kept, labels, strict=True)):
        log.warning(f"{changed:,} rows repeat a text under another label. They count under its first one.")
    return kept


def _paired(texts: Sequence[str], labels: Sequence[str]) -> list[list[str]]:
    """Pairs each text with another that has its label. A hash shuffles them, since neighbours are often alike."""
    members = defaultdict(list)
    for index in sorted(range(len(texts)), key=lambda i: _hash(texts[i])):
        members[labels[index]].append(index)
    partners = {index: group[place - 1] for group in members.values() for place, index in enumerate(group)}
    return [[text, texts[partners[index]]] for index, text in enumerate(texts)]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


# Evaluation and distillation take these two options, without the task's others.
PROMPT_OPTIONS = {name: Retrieval.options()[name] for name in ("query_prompt", "document_prompt")}
