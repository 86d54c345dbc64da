"""Overlapping windows over a text that is longer than the model can read at once."""

import numpy as np


def sliding_windows(length: int, size: int, stride: int) -> list[range]:
    """Returns windows of up to `size` of a text's `length` tokens. An empty text has one empty window.

    `stride` is the step from one window to the next, not their overlap. It is never more than `size`, since a longer
    step would jump over tokens.
    """
    stride = min(stride, size)
    firsts = range(0, max(0, length - size) + stride, stride)
    return [range(first, min(first + size, length)) for first in firsts]


def even_windows(length: int, size: int, overlap: int) -> list[range]:
    """Returns the fewest evenly spaced windows with this overlap. All are full, unless the text is shorter."""
    count = 1 + max(0, -(-(length - size) // (size - overlap)))
    firsts = np.linspace(0, max(0, length - size), count).round().astype(int).tolist()
    return [range(first, min(first + size, length)) for first in firsts]


def best_windows(windows: list[range]) -> np.ndarray:
    """Returns, for each token, the index of the window that gives it most context.

    Context is what the token sees on its shorter side. As in the original, a hundredth of the window's length
    is added, and the earlier window wins a tie.
    """
    best, most = np.zeros(windows[-1].stop, np.intp), np.full(windows[-1].stop, -1.0)
    for index, window in enumerate(windows):
        left = np.arange(len(window))
        context = np.minimum(left, left[::-1]) + 0.01 * len(window)
        better = context > most[window.start : window.stop]
        best[window.start + left[better]], most[window.start + left[better]] = index, context[better]
    return best
