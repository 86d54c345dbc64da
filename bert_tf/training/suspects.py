"""Finds the training rows whose label looks wrong.

A probe's plain disagreement is weak evidence: most such rows are merely hard. So a row is listed only if the
cross-validated probe disputes its label firmly, and none of the most similar rows has a label like it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bert_tf import log
from bert_tf.evaluation import calibration
from bert_tf.evaluation.scoring import json_lines
from bert_tf.tasks import linear
from bert_tf.tasks.evaluator import Decisions
from bert_tf.tasks.examples import Row
from bert_tf.tasks.supervised import LinearProblem
from bert_tf.training.run_folder import RunFolder

_LEAST_ODDS = 20  # against the label. This and the next were chosen on Banking77's training rows
_NEIGHBOURS = 10
_FEWEST_OF_A_CLASS = 5  # with fewer rows, the probe has hardly seen the class. A guess
_SIMILARITIES_AT_ONCE = 2**24


class _Doubts(NamedTuple):
    """What the probe holds against each of the K outputs of each row. Both arrays are [rows, K]."""

    is_firm: np.ndarray
    scores: np.ndarray


def find(
    rows: Sequence[Row], predictions: np.ndarray, targets: np.ndarray, problem: LinearProblem, vectors: np.ndarray
) -> list[Row]:
    """Returns the suspects, the likeliest first. The cross-validated `predictions` and `targets` are [rows, K]."""
    doubt = {"softmax": _doubt_classes, "sigmoid": _doubt_labels, "identity": _doubt_values}[problem.link]
    is_firm, scores = doubt(predictions.astype(float), targets)
    doubted = np.flatnonzero(is_firm.any(1))
    found = {}
    for index, neighbours in zip(doubted.tolist(), _nearest(vectors, doubted), strict=True):
        # A neighbour backs a target if its own lies at least as far from the prediction, on the same side.
        side = np.sign(targets[index] - predictions[index])
        is_backed = (side * (targets[neighbours] - targets[index]) >= 0).any(0)
        if (is_suspect := is_firm[index] & ~is_backed).any():
            found[index] = float(scores[index, is_suspect].max())
    return [
        {"row": index + 1}
        | {name: rows[index][name] for name in ("id", "text", "text_pair") if name in rows[index]}
        | {"label": _as_label(targets[index], problem), "suggested": _as_label(predictions[index], problem)}
        | {"score": round(score, 6)}
        for index, score in sorted(found.items(), key=lambda item: -item[1])
    ]


def _doubt_classes(predictions: np.ndarray, targets: np.ndarray) -> _Doubts:
    logits, counts = np.log(np.maximum(predictions, 1e-30)), targets.sum(0)
    logits /= calibration.temperature(Decisions(logits, targets.argmax(1)))
    log_odds = logits.max(1, keepdims=True) - logits
    is_firm = (targets > 0) & _is_firm(log_odds, counts, counts[logits.argmax(1), None])
    probabilities = special.softmax(logits, 1)
    return _Doubts(is_firm, probabilities.max(1, keepdims=True) - probabilities)


def _doubt_labels(predictions: np.ndarray, targets: np.ndarray) -> _Doubts:
    logits, is_given = special.logit(np.clip(predictions, 1e-12, 1 - 1e-12)), targets >= 0.5
    decisions = Decisions(np.stack([0 * logits, logits], 2).reshape(-1, 2), is_given.astype(int).ravel())
    logits /= calibration.temperature(decisions)
    alike = np.where(is_given, is_given.sum(0), (~is_given).sum(0))
    is_firm = _is_firm(np.where(is_given, -logits, logits), alike, len(targets) - alike)
    return _Doubts(is_firm, np.abs(special.expit(logits) - targets))


def _is_firm(log_odds: np.ndarray, rows_of_label: np.ndarray, rows_of_rival: np.ndarray) -> np.ndarray:
    """A rare label is unlikely for any row, so the odds that come from its rarity alone are no evidence against it."""
    rarity = np.maximum(1, rows_of_rival / np.maximum(1, rows_of_label))
    return (log_odds > np.log(_LEAST_ODDS * rarity)) & (rows_of_label >= _FEWEST_OF_A_CLASS)


def _doubt_values(predictions: np.ndarray, targets: np.ndarray) -> _Doubts:
    """Chauvenet's criterion: normal errors would give under half of one error this large, among this many."""
    errors = np.abs(predictions - targets)
    deviations = errors / np.maximum(np.sqrt(np.square(errors).mean(0)), 1e-30)
    return _Doubts(deviations > -special.ndtri(0.25 / errors.size), deviations)


def _nearest(vectors: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """Returns the indices of each chosen row's nearest other rows, by the cosine of the centred vectors."""
    units = linear.unit(vectors - vectors.mean(0))
    count, size = min(_NEIGHBOURS, len(units) - 1), max(1, _SIMILARITIES_AT_ONCE // len(units))
    nearest: list[np.ndarray] = []
    for part in np.split(chosen, range(size, len(chosen), size)):
        distances = -(units[part] @ units.T)
        distances[np.arange(len(part)), part] = np.inf
        nearest.extend(np.argpartition(distances, count, axis=1)[:, :count].copy())
    return nearest


def _as_label(values: np.ndarray, problem: LinearProblem) -> Any:
    """Writes one row's targets or predictions as the data does: as a class, a list of labels, or numbers."""
    named = dict(zip(problem.outputs, values.tolist(), strict=True))
    if problem.link == "softmax":
        return max(named, key=named.__getitem__)
    if problem.link == "sigmoid":
        return [name for name, value in named.items() if value >= 0.5]
    return named if len(named) > 1 else values.item()


def write(run: RunFolder, suspects: Sequence[Row], could_tell: bool) -> None:
    run.write_result("suspects.jsonl", json_lines(suspects))
    found = f"{len(suspects):,} rows whose label may be wrong"
    if not could_tell:
        found = "it is empty, since the rows are too few or too hard for the probe to tell wrong labels from right ones"
    log.info(f"Wrote {run.file('suspects.jsonl')}: {found}.")
