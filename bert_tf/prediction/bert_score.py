"""BERTScore (Zhang et al. 2020): each token is matched to the most similar token of the other text."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from bert_tf import InputError, log
from bert_tf.modeling.config import BertConfig, Layer
from bert_tf.prediction.rows import chunks
from bert_tf.prediction.vectors import Tokens, Vectors
from bert_tf.tasks.embedding.task import TokenStates
from bert_tf.tasks.examples import Row
from bert_tf.text.base import spaced

MEASURES = ("precision", "recall", "f1")
Case = tuple[str, Sequence[str]]  # a candidate and its references


def scoring_task(config: BertConfig, layer: Layer | None, max_seq_length: int) -> TokenStates:
    """The default layer is at 3/4 of the depth, which the bert-score package uses for BERT-Tiny, -Base and -Large."""
    layer = max(0, config.num_hidden_layers * 3 // 4 - 1) if layer is None else layer
    return TokenStates(max_seq_length=max_seq_length, layers=(layer,))


def as_cases(candidates: Iterable[str], references: Iterable[str | Iterable[str]]) -> list[Case]:
    if isinstance(candidates, str | Mapping) or isinstance(references, str | Mapping):
        raise InputError("candidates and references must be lists, with an item in each for every text to score.")
    candidates, references = list(candidates), list(references)
    if len(candidates) != len(references):
        raise InputError(
            f"There are {len(candidates):,} candidates but {len(references):,} references. Give one item of "
            "references for each candidate: a text, or a list of texts."
        )
    cases: list[Case] = []
    for number, (candidate, item) in enumerate(zip(candidates, references, strict=True), 1):
        texts = [item] if isinstance(item, str) or not isinstance(item, Iterable) else list(item)
        if not texts or not all(isinstance(text, str) for text in (candidate, *texts)):
            raise InputError(
                f"Row {number} has {candidate!r} and {item!r}. It needs a text and one or more references."
            )
        cases.append((candidate, texts))
    return cases


def idf_weights(vectors: Vectors, cases: Iterable[Case]) -> np.ndarray:
    """Returns log((references + 1) / (references with the token + 1)) for each token of the vocabulary."""
    tokenizer, total = vectors.model.tokenizer, 0
    counts = np.zeros(len(tokenizer.vocabulary))
    for _, chunk in chunks(spaced(text) for _, references in cases for text in references):
        examples = vectors.task.featurize(chunk, tokenizer)
        for ids in examples.split("input_ids"):
            counts[np.unique(ids)] += 1
        total += len(chunk)
    return np.log((total + 1) / (counts + 1))


def scores(vectors: Vectors, cases: Iterable[Case], idf: np.ndarray | None = None) -> Iterator[Row]:
    cases, ahead = itertools.tee(cases)
    # As in the bert-score package, a leading space makes RoBERTa tokenize the first word like the others.
    encoded = vectors.tokens(spaced(text) for candidate, references in ahead for text in (candidate, *references))
    cut = empty = weightless = 0
    for _, texts in cases:
        candidate, *references = group = list(itertools.islice(encoded, 1 + len(texts)))
        found = [_measures(candidate, other, idf) for other in references if _has_words(candidate, other)]
        # As in the bert-score package, each measure picks its best reference separately.
        row: Row = dict(zip(MEASURES, np.max(found or [(0.0, 0.0, 0.0)], axis=0).tolist(), strict=True))
        flags = {"truncated": any(text.truncated for text in group), "empty": not found}
        cut, empty = cut + flags["truncated"], empty + flags["empty"]
        weightless += idf is not None and any(_has_words(text) and not idf[text.ids].any() for text in group)
        yield row | {name: True for name, holds in flags.items() if holds}
    if cut:
        log.warning(f"Rows with a text cut to max_seq_length, {vectors.task.max_seq_length} tokens: {cut:,}.")
    if empty:
        log.info(f"Rows that score 0 because the candidate, or every reference, is empty: {empty:,}.")
    if weightless:
        log.info(
            f"Rows with a text whose tokens are all in every reference, and so have no idf weight: {weightless:,}. "
            "Those tokens count equally."
        )


def _has_words(*texts: Tokens) -> bool:
    return all(len(text.ids) > 2 for text in texts)


def _measures(candidate: Tokens, reference: Tokens, idf: np.ndarray | None) -> tuple[float, float, float]:
    one, other = (text.states / np.linalg.norm(text.states, axis=1, keepdims=True) for text in (candidate, reference))
    similarity = one @ other.T  # [the candidate's tokens, the reference's]
    precision, recall = _mean(similarity.max(1), candidate, idf), _mean(similarity.max(0), reference, idf)
    return precision, recall, 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _mean(best: np.ndarray, text: Tokens, idf: np.ndarray | None) -> float:
    """[CLS] and [SEP] may be another token's best match, but are left out of the mean."""
    weights = idf[text.ids[1:-1]] if idf is not None and idf[text.ids].any() else None
    return float(np.average(best[1:-1], weights=weights))
