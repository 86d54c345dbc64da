"""Short excerpts of long documents, around the words that predict their class.

If one sentence in a thousand tokens decides the class, a model memorizes the documents before it finds that sentence.
Word counts do find it, so training also gets that place as extra examples, with growing amounts of context.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse, special

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)  # of a window


def excerpts(documents: Sequence[Sequence[int]], classes: np.ndarray, window: int) -> Iterator[tuple[int, slice]]:
    """Yields a document's index and a slice of it. Skips documents that fit a window or have no predictive word."""
    evidence, random = _evidence(documents, classes), np.random.default_rng(0)
    for index, (ids, label) in enumerate(zip(documents, classes, strict=True)):
        if len(ids) <= window or not (weights := evidence[ids, label]).any():
            continue
        centre = int(np.convolve(weights, np.bartlett(15)).argmax()) - 7
        for size in (max(1, int(share * window)) for share in _SHARES):
            start = int(np.clip(centre - random.uniform(0.25, 0.75) * size, 0, len(ids) - size))
            yield index, slice(start, start + size)


def _evidence(documents: Sequence[Sequence[int]], classes: np.ndarray) -> np.ndarray:
    """Returns [tokens, classes]: -log p of a Bonferroni-corrected binomial test that the token favours the class."""
    distinct = [np.unique(np.array(ids, int)) for ids in documents]
    tokens, labels = np.concatenate([*distinct, [0]]), np.repeat([*classes, 0], [*map(len, distinct), 1])
    counts = sparse.coo_array((np.ones(len(tokens), int), (tokens, labels))).toarray()
    totals = counts.sum(1, keepdims=True)
    chance = special.bdtrc(counts - 1, totals, np.bincount(classes) / len(classes))  # P(X >= count)
    return np.maximum(0, -np.log(np.count_nonzero(totals) * chance + 1e-300))
