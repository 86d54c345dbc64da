"""Logistic and ridge regression on fixed vectors, for linear probes."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

_MAX_ROWS = 20_000
# For each link: its activation, and the log-partition function A, whose gradient is that activation.
# The loss is A(logits) - logits × targets.
_LINKS: dict[str, tuple[Callable, Callable]] = {
    "softmax": (lambda z: special.softmax(z, 1), lambda z: special.logsumexp(z, 1)),
    "sigmoid": (special.expit, lambda z: np.logaddexp(0, z)),
    "identity": (lambda z: z, lambda z: z**2 / 2),
}


def spreads(values: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(values, 0) > 0, values.std(0), 1)


def fit(vectors: np.ndarray, targets: np.ndarray, link: str, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns a kernel [D, K] and a bias [K] for `targets` [N, K]. `penalty` is L2, for vectors of length 1."""
    size = targets.shape[1]
    # Standardized, so that units do not matter.
    mean, scale = (targets.mean(0), spreads(targets)) if link == "identity" else (0, 1)
    no_head = np.zeros((vectors.shape[1], size), np.float32), np.zeros(size, np.float32)
    kernel, bias = fit_outputs(no_head, np.ones(size, bool), vectors, (targets - mean) / scale, link, penalty)
    return kernel * scale, bias * scale + mean


def fit_outputs(
    head: tuple[np.ndarray, np.ndarray],
    is_free: np.ndarray,
    vectors: np.ndarray,
    targets: np.ndarray,
    link: str,
    penalty: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Fits the outputs of `head`, a (kernel, bias), that `is_free` [K] marks. The others keep their weights."""
    sample = np.random.default_rng(0).permutation(len(vectors))[:_MAX_ROWS]
    vectors, targets, (predict, partition) = vectors[sample], targets[sample], _LINKS[link]
    first_logits = vectors @ head[0] + head[1]
    centre, scale = vectors.mean(0), np.sqrt(np.square(vectors).sum(1).mean()) + 1e-12
    x = np.pad((vectors - centre) / scale, ((0, 0), (0, 1)), constant_values=0.1)  # the last column is the bias's
    penalties = np.r_[np.full(len(centre), penalty), 1e-4][:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(x.shape[1], -1)
        logits = first_logits + x @ weights.astype(np.float32)
        total = partition(logits).sum(dtype=float) - (logits * targets).sum(dtype=float)
        gradient = x.T @ (predict(logits) - targets) + penalties * weights
        return total + (penalties * weights**2).sum() / 2, (gradient * is_free).ravel()

    start, limits = np.zeros(x.shape[1] * targets.shape[1]), {"maxiter": 100, "ftol": 1e-4, "maxcor": 5}
    weights = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits).x.reshape(x.shape[1], -1)
    kernel = weights[:-1] / scale
    return (head[0] + kernel).astype(np.float32), (head[1] + 0.1 * weights[-1] - centre @ kernel).astype(np.float32)


def out_of_sample(vectors: np.ndarray, targets: np.ndarray, link: str, penalty: float, folds: np.ndarray) -> np.ndarray:
    """Returns cross-validated predictions: each row's come from a fit on the other folds."""
    predictions = np.broadcast_to(targets.mean(0), targets.shape).copy()  # if there is only one fold
    for held in (folds == fold for fold in np.unique(folds) if folds.max()):
        kernel, bias = fit(vectors[~held], targets[~held], link, penalty)
        predictions[held] = _LINKS[link][0](vectors[held] @ kernel + bias)
    return predictions


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).astype(np.float32)


def whitened_means(vectors: np.ndarray, targets: np.ndarray, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns a matrix [D, D] that evens out how vectors vary within a class, and the classes' directions after it.

    The directions are [D, K], of length 1, or 0 for a class with no rows. `shrinkage` blends in the identity, since few
    rows estimate a covariance badly.
    """
    counts = np.maximum(targets.sum(0), 1e-12)[:, None]
    means = targets.T.astype(float) @ vectors / counts
    scatter = (vectors * targets.sum(1, keepdims=True)).T.astype(float) @ vectors - (means * counts).T @ means
    variances, axes = np.linalg.eigh(scatter / counts.sum())
    floor = 1e-6 * np.square(vectors).mean() + 1e-30  # with one row a class, nothing varies
    shrunk = (1 - shrinkage) * np.maximum(variances, 0) + shrinkage * max(variances.mean(), floor)
    whitening = axes * np.sqrt(shrunk.min() / shrunk)
    return whitening.astype(np.float32), unit(means @ whitening).T
