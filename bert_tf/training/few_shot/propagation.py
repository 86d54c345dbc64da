"""Guesses the classes of unlabelled texts from their vectors, by label spreading (Zhou et al. 2004).

Texts that lie close together usually share a class, so each text's guess is blended with its neighbours'. The
constants were chosen on rows of Banking77's training file, with even and uneven classes, and checked on SST-2.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from bert_tf.tasks import linear

_NEIGHBOURS = 10
_FROM_NEIGHBOURS, _SPREADING_STEPS = 0.85, 15  # the share of a guess that comes from the neighbours, at each step
_LABEL_WEIGHT = 10  # a true label counts for this many guesses
_BALANCING = 0.5  # 1 would force the classes to be equally common, which ruins data where they are not
_ROUNDS = 2  # of re-estimating the classes' means. More let the classes drift towards clusters of another kind
_SHRINKAGE, _TEMPERATURE = 0.5, 0.07
_ROWS_AT_ONCE = 1000


class Neighbours(NamedTuple):
    """Each text's nearest texts, the nearest first. That is usually the text itself."""

    indices: np.ndarray  # [N, k]
    cosines: np.ndarray  # [N, k]


def directions(vectors: np.ndarray) -> np.ndarray:
    """Removes what all the vectors share, and gives them length 1, so that a cosine shows what tells texts apart."""
    vectors = linear.unit(vectors)
    return linear.unit(vectors - vectors.mean(0))


def nearest(vectors: np.ndarray, count: int) -> Neighbours:
    count, indices, cosines = min(count, len(vectors)), [], []
    for first in range(0, len(vectors), _ROWS_AT_ONCE):
        all_cosines = vectors[first : first + _ROWS_AT_ONCE] @ vectors.T
        best = np.argpartition(-all_cosines, count - 1, axis=1)[:, :count]
        indices.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(all_cosines, best, 1), 1), 1))
        cosines.append(np.take_along_axis(all_cosines, indices[-1], 1))
    return Neighbours(np.concatenate(indices), np.concatenate(cosines))


def propagate(vectors: np.ndarray, neighbours: Neighbours, known: np.ndarray, first_guess: np.ndarray) -> np.ndarray:
    """Returns each text's class probabilities, [N, K]. `known` is [N, K] too: one-hot, or zeros with no label."""
    graph = _graph(neighbours)
    probabilities = _spread(graph, known, first_guess)
    for _ in range(_ROUNDS):  # linear discriminant analysis on the guesses gives a second opinion
        whitening, means = linear.whitened_means(vectors, probabilities, _SHRINKAGE)
        second_guess = special.softmax(linear.unit(vectors @ whitening) @ means / _TEMPERATURE, 1)
        probabilities = _spread(graph, known, (first_guess + second_guess * first_guess.any(0)) / 2)
    return probabilities


def _graph(neighbours: Neighbours) -> sparse.csr_array:
    """Returns symmetric links between neighbours, scaled so that each text's links add up to 1."""
    indices, cosines = (values[:, 1 : _NEIGHBOURS + 1] for values in neighbours)
    count, weights = len(indices), np.maximum(cosines, 0).ravel() ** 3
    links = sparse.csr_array((weights, (np.arange(count).repeat(indices.shape[1]), indices.ravel())), (count, count))
    links = links + links.T
    return sparse.diags_array(1 / np.maximum(links.sum(1), 1e-9)) @ links


def _spread(graph: sparse.csr_array, known: np.ndarray, guess: np.ndarray) -> np.ndarray:
    is_known = known.any(1, keepdims=True)
    sources = spread = np.where(is_known, _LABEL_WEIGHT * known, _balanced(guess))
    for _ in range(_SPREADING_STEPS):
        spread = (1 - _FROM_NEIGHBOURS) * sources + _FROM_NEIGHBOURS * (graph @ spread)
    return np.where(is_known, known, _summing_to_one(np.square(spread)))  # squared, since averaging has blurred them


def _balanced(probabilities: np.ndarray) -> np.ndarray:
    """Weakens the classes that draw many texts, as a vague name does, by a damped Sinkhorn iteration."""
    weights = np.ones(probabilities.shape[1], np.float32)
    for _ in range(10):
        shares = _summing_to_one(probabilities * weights).mean(0)
        weights = (weights / np.maximum(shares * len(weights), 1e-6)) ** _BALANCING
    return _summing_to_one(probabilities * weights)


def _summing_to_one(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.sum(1, keepdims=True), 1e-30)
