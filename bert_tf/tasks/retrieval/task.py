"""Trains vectors so that a text lies nearer to its match than to the other texts of an update.

A training example is K texts end to end: a query, its match, and any hard negatives. Its fields are:

    text_starts   [R, S, K]   counted from the example's start
    targets       [R, S, K]   a number from 1 that equal texts share, as do texts of one label; 0 for no text
"""

import dataclasses
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.options import option
from bert_tf.tasks.base import Settings, SupervisedTask
from bert_tf.tasks.classification.classes import label_text
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import Evaluation, RowResult
from bert_tf.tasks.examples import Arrays, Examples, Row, as_branches, text_field
from bert_tf.tasks.retrieval.search import Search
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.labels import class_names, log_spellings

_CLASS_SIZE = 10  # rows


class Retrieval(Embedding, SupervisedTask):
    """It has the name and the folder of `Embedding`, so any model that gives vectors can be scored and trained."""

    network_class = "bert_tf.tasks.retrieval.network:RetrievalNetwork"
    reader_class = "bert_tf.data.datasets.pairs:PairReader"
    main_metric = "eval_ndcg_at_10"
    answers_untrained = True
    example_name = "distinct texts"

    pooling: str = option("mean", "By default the model's own, or else mean.", fixed_for="model", inferred=True)
    freeze_encoder: bool = False  # these two are no options here, since there is no head
    mix_layers: bool = False

    @classmethod
    def inherited(cls, start: Checkpoint, given: Settings) -> Settings:
        own = Embedding.from_settings(start.settings if "pooling" in start.settings else {})
        if given.get("pooling", own.pooling) != own.pooling or own.unsupported:
            own = own.with_pooling(given.get("pooling"))
        own.size(start.require_config())
        return dataclasses.asdict(own) | {"normalize": True, "has_pooler": POOLER in start.weights}

    def keeps_heads(self, stored: Settings, weights: Arrays) -> bool:
        return bool(self.dense_sizes)

    @classmethod
    def from_rows(cls, rows: Sequence[Row], dev: Sequence[Row] = (), **settings: Any) -> Self:
        labels = _labels(rows)
        log_spellings(dict(zip(_written_labels(rows), labels, strict=True)))
        if len(set(labels or (text for own in _groups(rows) for text in own[1:]))) < 2:
            raise InputError(f"All rows have one {'label' if labels else 'match'}, so none is a negative. Add others.")
        if len(set(labels)) == len(rows):
            raise InputError("No two rows share a label, so no text has a match. Are the labels the right column?")
        task = cls(**settings)
        if set(task.prompts) - {"", task.prompt}:
            log.warning("Training uses the model's default prompt alone. Write any other at the start of its texts.")
        return task

    def is_labelled(self, row: Row) -> bool:
        return True

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        """Only large labels are classes, of which a share is held out. Small ones are held out whole."""
        labels = _labels(rows)
        are_classes = labels and len(labels) >= _CLASS_SIZE * len(set(labels))
        return [[label] for label in labels] if are_classes else super().labels_in(rows)

    def subjects(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        """Rows that share a text stay together, and so do those that such rows link."""
        from scipy.cluster.hierarchy import DisjointSet  # here, since SciPy is slow to load

        if any(self.labels_in(rows)):
            return super().subjects(rows)
        others = _labels(rows) or [own[1] for own in _groups(rows)]
        links = [(self.subject(row), self.subject({"text": other})) for row, other in zip(rows, others, strict=True)]
        lots = DisjointSet(text for link in links for text in link)
        for link in links:
            lots.merge(*link)
        return [lots[text] for text, _ in links]

    def rows_per_example(self, examples: Examples) -> int:
        """Many negatives make a long row, whose attention needs the memory of that many rows of 512."""
        return max(1, int(examples.lengths.max()) ** 2 // 512**2) if "targets" in examples.fields else 1

    def describe(self, examples: Examples) -> str:
        texts = np.count_nonzero(examples.fields.get("targets", examples.lengths))
        return f"{examples.lengths.sum() / texts:.0f} tokens a text on average, of {self.max_seq_length} allowed"

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """For evaluation, the examples are the distinct texts, and the one note is their `Search`."""
        self.with_pooling(None)
        labels, groups = _labels(rows), _groups(rows)
        if not training:
            search = Search.by_label([own[0] for own in groups], labels) if labels else Search.of_pairs(groups)
            log.info(f"Scoring by search: each text looks for {search.description}.")
            return dataclasses.replace(self._encoded(search.texts, tokenizer), metadata=[search])

        if labels:
            labels = _one_label_a_text(self._encoded([own[0] for own in groups], tokenizer), labels)
            groups = _paired([own[0] for own in groups], labels)
        exists = np.arange(max(map(len, groups))) < np.array(list(map(len, groups)))[:, None]
        texts = self._encoded([text for own in groups for text in own], tokenizer)
        # By their ids, since those are all that the model can tell apart.
        keys: list = [label for label in labels for _ in range(2)] or [
            ids.tobytes() for ids in texts.split("input_ids")
        ]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
        targets = np.zeros(exists.shape, np.int32)
        targets[exists] = [numbers[key] for key in keys]
        examples, starts = as_branches(texts, exists)
        return dataclasses.replace(examples, fields={"text_starts": starts, "targets": targets})

    def _encoded(self, texts: Sequence[str], tokenizer: BaseTokenizer) -> Examples:
        return self.featurize([{"text": text} for text in texts], tokenizer)

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if not isinstance(search := examples.metadata[0], Search):
            return super().decode(examples, predictions, tokenizer)
        return [
            {"found": own.nearest, "rank": own.rank}
            for own in search.results(predictions["embedding"], self.similarities)
        ]

    def metrics(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> dict[str, float]:
        return self.judge(rows, examples, predictions).rescore(np.arange(len(rows)))

    def judge(self, rows: Sequence[Row], examples: Examples, predictions: Arrays) -> Evaluation:
        results = examples.metadata[0].results(predictions["embedding"], self.similarities)
        is_scored = np.array([own.rank is not None for own in results])
        scores = {name: np.array([own.scores.get(name, 0) for own in results]) for name in Search.metrics}

        def rescore(chosen: np.ndarray) -> dict[str, float]:
            return {name: float(own[chosen].sum() / max(1, is_scored[chosen].sum())) for name, own in scores.items()}

        verdicts = [
            RowResult(row.get("text_pair") or str(row["label"]), own.nearest, (own.rank or 1) - 1)
            for row, own in zip(rows, results, strict=True)
        ]
        return Evaluation(rescore, {}, verdicts)


def _labels(rows: Sequence[Row]) -> list[str]:
    """Each row's, in one spelling for each class, or none if the rows are pairs."""
    names = class_names(Counter(written := _written_labels(rows)))
    return [names[label] for label in written]


def _written_labels(rows: Sequence[Row]) -> list[str]:
    if all(row.get("text_pair") is None for row in rows):
        if odd := next((n for n, row in enumerate(rows, 1) if row.get("label") is None or row.get("negative")), None):
            raise InputError(f"Row {odd} needs a 'text_pair' that matches its text, or else a 'label' and no negative.")
        return [label_text(row["label"], number) for number, row in enumerate(rows, 1)]
    if odd := next((number for number, row in enumerate(rows, 1) if row.get("label") is not None), None):
        raise InputError(f"Row {odd} has a label, but every pair counts as a match. Keep the matches, without labels.")
    return []


def _groups(rows: Sequence[Row]) -> list[list[str]]:
    """Each row's text and, if the rows are pairs, its match and its negatives."""
    names, groups = ("text",) if _written_labels(rows) else ("text", "text_pair"), []
    for number, row in enumerate(rows, 1):
        given = row.get("negative")
        negatives = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(text, str) for text in negatives):
            raise InputError(f"Row {number} has the negative {given!r:.60}. Give a text, or a list of texts.")
        groups.append([*(text_field(row, name, number) for name in names), *filter(str.strip, negatives)])
    return groups


def _one_label_a_text(texts: Examples, labels: list[str]) -> list[str]:
    """Under two, a text would be its own negative."""
    first: dict[bytes, str] = {}
    own = [first.setdefault(ids.tobytes(), label) for ids, label in zip(texts.split("input_ids"), labels, strict=True)]
    if changed := sum(one != other for one, other in zip(own, labels, strict=True)):
        log.warning(f"{changed:,} rows repeat a text under another label. They count under its first one.")
    return own


def _paired(texts: Sequence[str], labels: Sequence[str]) -> list[list[str]]:
    """Each text with another of its label. They are shuffled by a hash, since a file's neighbours are often alike."""
    members = defaultdict(list)
    for index in sorted(range(len(texts)), key=lambda i: zlib.crc32(texts[i].encode(errors="replace"))):
        members[labels[index]].append(index)
    partners = {index: own[place - 1] for own in members.values() for place, index in enumerate(own)}
    return [[text, texts[partners[index]]] for index, text in enumerate(texts)]
