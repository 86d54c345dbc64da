"""Logging and progress lines. The library uses the `bert_tf` logger, and never prints."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from typing import TextIO

log = logging.getLogger("bert_tf")


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


class Progress:
    """Logs how far a long job has come, and the time left, at most once a second."""

    def __init__(self, label: str, total: float | None, done: float = 0) -> None:
        self._label, self._total = label, total
        self._first_done = done
        self._started = self._logged = time.monotonic()

    def update(self, done: float, detail: str = "") -> None:
        now = time.monotonic()
        if now - self._logged < 1 or (self._total and done >= self._total):
            return
        self._logged = now
        parts = [self._label, f"{min(done / self._total, 1):.0%}" if self._total else f"{done:,}", detail]
        if self._total and self._first_done < done < self._total:
            left = (now - self._started) * (self._total - done) / (done - self._first_done)
            parts.append(f"{format_duration(left)} left")
        log.info("  ".join(filter(None, parts)), extra={"progress": True})


class ConsoleHandler(logging.Handler):
    """Shows the log to a person. Progress rewrites one line on a terminal, and is sparse in a file."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._started = self._progress_shown = time.monotonic()
        self._line_open = False

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            text = f"{record.levelname.lower()}: {text}"
        is_progress, on_terminal = hasattr(record, "progress"), self._stream.isatty()
        if is_progress and not on_terminal:
            now = time.monotonic()
            if now - self._progress_shown < min(max(10, (now - self._started) / 10), 300):
                return
            self._progress_shown = now
        erase = "\r\x1b[K" if self._line_open else ""
        self._line_open = is_progress and on_terminal
        self._stream.write(erase + text + ("" if self._line_open else "\n"))
        self._stream.flush()

    def close(self) -> None:
        if self._line_open:
            self._stream.write("\r\x1b[K")
            self._line_open = False
        super().close()


@contextlib.contextmanager
def showing(stream: TextIO) -> Iterator[None]:
    """Shows the log on a stream within the block."""
    handler, before = ConsoleHandler(stream), (log.level, log.propagate)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # absl gives the root logger a handler, which would repeat each line
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
        log.setLevel(before[0])
        log.propagate = before[1]


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Mutes the log within the block."""
    log.addFilter(reject := lambda _: False)
    try:
        yield
    finally:
        log.removeFilter(reject)


@contextlib.contextmanager
def silenced_stderr() -> Iterator[None]:
    """Mutes file descriptor 2, to which native libraries write."""
    sys.stderr.flush()
    with open(os.dup(2)) as standard_error, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error.fileno(), 2)
