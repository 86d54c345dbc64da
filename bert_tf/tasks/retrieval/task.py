"""Contrastive training of embeddings, with in-batch negatives: a text must be nearer to its match than to the others.

A training example is K texts end to end: a query, its match, and any hard negatives. Its fields are:

    text_starts   [R, S, K]   counted from the example's start
    targets       [R, S, K]   a number from 1 that equal texts share, as do texts of one label; 0 for no text
"""

import dataclasses
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from bert_tf import InputError, log
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.weight_names import POOLER
from bert_tf.options import option
from bert_tf.tasks import starting_models
from bert_tf.tasks.base import from_settings
from bert_tf.tasks.classification.classes import label_text
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.evaluator import Evaluator
from bert_tf.tasks.examples import Arrays, Examples, Row, as_branches, text_field
from bert_tf.tasks.retrieval.evaluator import RetrievalEvaluator, Search
from bert_tf.tasks.supervised import SupervisedTask, TrainingSetup, text_key
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.labels import class_names, log_spellings

_CLASS_SIZE = 10  # the mean number of rows from which labels count as classes. A guess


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

    @property
    def evaluator(self) -> Evaluator:
        return RetrievalEvaluator(self)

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
        _check_has_negatives(setup.rows)
        if set(model.prompts) - {"", model.prompt}:
            log.warning("Training uses the model's default prompt alone. Write any other at the start of its texts.")
        model = model.replace(normalize=True, has_pooler=POOLER in checkpoint.weights)
        return super().for_training(setup.with_defaults(**dataclasses.asdict(model)))

    def keeps_heads(self, checkpoint: Checkpoint) -> bool:
        return bool(self.dense_sizes)

    def labels_in(self, rows: Sequence[Row]) -> list[list[str]]:
        """Labels with many rows are classes, and a share of each is held out. Small ones are held out whole."""
        labels = _labels(rows)
        are_classes = labels and len(labels) >= _CLASS_SIZE * len(set(labels))
        return [[label] for label in labels] if are_classes else super().labels_in(rows)

    def group_keys(self, rows: Sequence[Row]) -> Sequence[Hashable]:
        """Rows that share a text stay together, and so do the rows that those link in turn."""
        from scipy.cluster.hierarchy import DisjointSet  # here, since SciPy is slow to load

        if any(self.labels_in(rows)):
            return super().group_keys(rows)
        matches = _labels(rows) or [texts[1] for texts in _groups(rows)]
        links = list(zip(super().group_keys(rows), (text_key({"text": m}, ["text"]) for m in matches), strict=True))
        groups = DisjointSet(text for link in links for text in link)
        for link in links:
            groups.merge(*link)
        return [groups[text] for text, _ in links]

    def featurize_labelled(self, rows: Sequence[Row], tokenizer: BaseTokenizer, training: bool) -> Examples:
        """For evaluation, the examples are the distinct texts, and their one item of metadata is the `Search`."""
        self.with_pooling(None)  # which refuses a model whose vectors we cannot compute
        labels, groups = _labels(rows), _groups(rows)
        queries = [texts[0] for texts in groups]
        if not training:
            search = Search.by_label(queries, labels) if labels else Search.of_pairs(groups)
            log.info(f"Scoring by search: each text looks for {search.description}.")
            return dataclasses.replace(self._encoded(search.texts, tokenizer), metadata=[search])

        if labels:
            labels = _one_label_a_text(self._encoded(queries, tokenizer), labels)
            groups = _paired(queries, labels)
        exists = np.arange(max(map(len, groups))) < np.array(list(map(len, groups)))[:, None]
        texts = self._encoded([text for group in groups for text in group], tokenizer)
        # Texts are compared by their token ids, since the model sees nothing else.
        keys: list = [label for label in labels for _ in range(2)]
        keys = keys or [ids.tobytes() for ids in texts.split("input_ids")]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
        targets = np.zeros(exists.shape, np.int32)
        targets[exists] = [numbers[key] for key in keys]
        examples, starts = as_branches(texts, exists)
        return dataclasses.replace(
            examples.with_fields(text_starts=starts, targets=targets),
            memory_factor=max(
                1, int(examples.lengths.max()) ** 2 // 512**2
            ),  # attention's memory, in sequences of 512 tokens
            summary=f"{texts.lengths.mean():.0f} tokens a text on average, of {self.max_seq_length} allowed",
        )

    def _encoded(self, texts: Sequence[str], tokenizer: BaseTokenizer) -> Examples:
        return self.featurize([{"text": text} for text in texts], tokenizer)

    def decode(self, examples: Examples, predictions: Arrays, tokenizer: BaseTokenizer) -> list[Row]:
        if not isinstance(search := examples.metadata[0], Search):
            return super().decode(examples, predictions, tokenizer)
        results = search.results(predictions["embedding"], self.similarities)
        return [{"found": result.nearest, "rank": result.rank} for result in results]


def _check_has_negatives(rows: Sequence[Row]) -> None:
    labels = _labels(rows)
    log_spellings(dict(zip(_written_labels(rows), labels, strict=True)))
    if len(set(labels or (text for texts in _groups(rows) for text in texts[1:]))) < 2:
        raise InputError(f"All rows have one {'label' if labels else 'match'}, so none is a negative. Add others.")
    if len(set(labels)) == len(rows):
        raise InputError("No two rows share a label, so no text has a match. Are the labels the right column?")


def _labels(rows: Sequence[Row]) -> list[str]:
    """Returns each row's label, with one spelling for each class, or nothing if the rows are pairs."""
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
    """Returns each row's text and, if the rows are pairs, its match and its negatives."""
    names, groups = ("text",) if _written_labels(rows) else ("text", "text_pair"), []
    for number, row in enumerate(rows, 1):
        given = row.get("negative")
        negatives = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(text, str) for text in negatives):
            raise InputError(f"Row {number} has the negative {given!r:.60}. Give a text, or a list of texts.")
        groups.append([*(text_field(row, name, number) for name in names), *filter(str.strip, negatives)])
    return groups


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
    for index in sorted(range(len(texts)), key=lambda i: zlib.crc32(texts[i].encode(errors="replace"))):
        members[labels[index]].append(index)
    partners = {index: group[place - 1] for group in members.values() for place, index in enumerate(group)}
    return [[text, texts[partners[index]]] for index, text in enumerate(texts)]
