"""Logistic and ridge regression on fixed vectors, for linear probes."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl
from scipy import optimize, special

from bert_tf.progress import Progress

_MAX_ROWS = 20_000
_THREAD_POOLS = threadpoolctl.ThreadpoolController()
_Link = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes one exponential for both results, which is most of the cost with many classes."""
    largest = logits.max(1, keepdims=True)
    weights = np.exp(logits - largest)
    totals = weights.sum(1, keepdims=True)
    return np.divide(weights, totals, out=weights), np.log(totals) + largest


# Each link returns its activation, and the log-partition function A, whose gradient is that activation.
# The loss is A(logits) - logits × targets.
_LINKS: dict[str, _Link] = {
    "softmax": _softmax,
    "sigmoid": lambda z: (special.expit(z), np.logaddexp(0, z)),
    "identity": lambda z: (z, z**2 / 2),
}


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    """NumPy and SciPy each bring a BLAS, and the threads of one spin while the other's work. One thread is faster."""
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        yield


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


@_on_one_thread()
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
    vectors, targets = vectors[sample], targets[sample]
    first_logits = vectors @ head[0] + head[1]
    centre, scale = vectors.mean(0), np.sqrt(np.square(vectors).sum(1).mean()) + 1e-12
    x = np.pad((vectors - centre) / scale, ((0, 0), (0, 1)), constant_values=0.1)  # the last column is the bias's
    penalties = np.r_[np.full(len(centre), penalty), 1e-4][:, None]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(x.shape[1], -1)
        logits = first_logits + x @ weights.astype(np.float32)
        predictions, partition = _LINKS[link](logits)
        total = partition.sum(dtype=float) - (logits * targets).sum(dtype=float)
        gradient = x.T @ (predictions - targets) + penalties * weights
        return total + (penalties * weights**2).sum() / 2, (gradient * is_free).ravel()

    start, limits = np.zeros(x.shape[1] * targets.shape[1]), {"maxiter": 100, "ftol": 1e-4, "maxcor": 5}
    weights = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits).x.reshape(x.shape[1], -1)
    kernel = weights[:-1] / scale
    return (head[0] + kernel).astype(np.float32), (head[1] + 0.1 * weights[-1] - centre @ kernel).astype(np.float32)


@_on_one_thread()
def out_of_sample(
    vectors: np.ndarray, targets: np.ndarray, link: str, penalty: float, folds: np.ndarray, num_folds: int | None = None
) -> np.ndarray:
    """Returns cross-validated predictions: each row's come from a fit on the other folds.

    With `num_folds`, only the rows of the first so many folds are predicted. The others get the targets' mean.
    """
    predictions = np.broadcast_to(targets.mean(0), targets.shape).copy()

    def predict(fold: int) -> None:
        held = folds == fold
        kernel, bias = fit(vectors[~held], targets[~held], link, penalty)
        predictions[held] = _LINKS[link](vectors[held] @ kernel + bias)[0]

    chosen = np.unique(folds)[: num_folds if folds.max() else 0]  # a single fold leaves no rows to fit on
    progress = Progress("cross-validating a linear probe", len(chosen))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for done, _ in enumerate(threads.map(predict, chosen), 1):
            progress.update(done)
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
