"""Prints the best FLOP/s of a large float32 matrix product in NumPy or PyTorch."""

import timeit
from typing import Any

import numpy as np
import torch


def best(matrix: Any) -> float:
    return 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=25))


if __name__ == "__main__":
    square = np.random.default_rng(0).random((2048, 2048), np.float32)
    print(max(best(square), best(torch.from_numpy(square))))
