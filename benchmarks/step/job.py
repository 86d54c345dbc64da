"""What one side leaves in a folder for the other, and the stopwatch. It needs only NumPy."""

import json
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Job = dict[str, Any]
JOB, PROGRAM, BATCHES, ROWS = "job.json", "update.mlir", "batches.npz", "rows.npz"


def read(folder: Path) -> Job:
    return json.loads((folder / JOB).read_text())


def first_value(name: str, shape: list[int]) -> np.ndarray:
    """Of a weight or the optimizer's state. Each side draws its own, so that no gigabyte has to travel."""
    if name.endswith(("gamma", "loss_scale")):
        return np.ones(shape, np.float32)
    if len(shape) < 2 or name.endswith((".m", ".v")):
        return np.zeros(shape, np.float32)
    return 0.02 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)


def batches(path: Path) -> Iterator[dict[str, np.ndarray]]:
    """From arrays [update, ...]."""
    with np.load(path) as stored:
        yield from (dict(zip(stored, arrays, strict=True)) for arrays in zip(*stored.values(), strict=True))


def step_times(update: Callable[[int], Any], steps: int) -> list[float]:
    """Three timings in seconds a step, sorted. `update` gives the loss, and only reading that waits for the device."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        losses = [update(step) for step in range(steps)]
        float(losses[-1])
        times.append((time.perf_counter() - started) / steps)
    return sorted(times)
