"""Short excerpts of long documents, around the words that give their class away.

If one sentence in a thousand tokens decides the class, a model finds it easier to learn each document by heart than to
find that sentence. Word counts do find it. So training also gets that place alone, and with more and more around it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse, special

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)  # of a window


def excerpts(documents: Sequence[Sequence[int]], classes: np.ndarray, window: int) -> Iterator[tuple[int, slice]]:
    """Each as its document's index and a slice of it. One that fits a window, or has no telling word, gives none."""
    evidence, random = _evidence(documents, classes), np.random.default_rng(0)
    for index, (ids, own) in enumerate(zip(documents, classes, strict=True)):
        if len(ids) <= window or not (weights := evidence[ids, own]).any():
            continue
        centre = int(np.convolve(weights, np.bartlett(15)).argmax()) - 7
        for size in (max(1, int(share * window)) for share in _SHARES):
            start = int(np.clip(centre - random.uniform(0.25, 0.75) * size, 0, len(ids) - size))
            yield index, slice(start, start + size)


def _evidence(documents: Sequence[Sequence[int]], classes: np.ndarray) -> np.ndarray:
    """[V, K]: by how much a token's share of a class's documents is less likely than chance would give any token."""
    distinct = [np.unique(np.array(ids, int)) for ids in documents]
    tokens, owners = np.concatenate([*distinct, [0]]), np.repeat([*classes, 0], [*map(len, distinct), 1])
    counts = sparse.coo_array((np.ones(len(tokens), int), (tokens, owners))).toarray()
    totals = counts.sum(1, keepdims=True)
    chance = special.bdtrc(counts - 1, totals, np.bincount(classes) / len(classes))  # of so many, or more
    return np.maximum(0, -np.log(np.count_nonzero(totals) * chance + 1e-300))
