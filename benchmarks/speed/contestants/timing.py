"""The stopwatch that every contestant uses. It needs nothing but the standard library."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = dict[str, Any]
REPORT = "seconds:"


def read_job() -> Job:
    return json.loads(Path(sys.argv[1]).read_text("utf-8"))


def measure(job: Job, warm_up: Callable[[], object], one_round: Callable[[], object]) -> None:
    """Reports that it is ready, then that it has warmed up, and then runs a round for each line of standard input."""

    def timed(work: Callable[[], object]) -> None:
        started = time.perf_counter()
        work()
        print(REPORT, time.perf_counter() - started, flush=True)

    print(REPORT, time.time() - job["launched"], flush=True)
    timed(warm_up)
    for _ in sys.stdin:
        timed(one_round)


def chunks(items: list[Any], size: int) -> list[list[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def padded(examples: list[dict[str, Any]], name: str, width: int | None = None) -> list[list[int]]:
    width = width or max(len(example[name]) for example in examples)
    return [example[name] + [0] * (width - len(example[name])) for example in examples]
