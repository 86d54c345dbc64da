"""A user's rows, taken a chunk at a time so that any number of them fits in memory."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf.errors import InputError
from bert_tf.tasks.examples import Row

Rows = Iterable[str | Mapping[str, Any]]

ROWS_AT_ONCE = 4096  # enough to pack well, and few enough to stream a file of any size


def as_rows(rows: Rows) -> Iterator[Row]:
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):  # a DataFrame, which iterates over its column names
        rows = rows.to_dict("records")
    for number, row in enumerate([rows] if isinstance(rows, str | Mapping) else rows, 1):
        if not isinstance(row, str | Mapping):
            raise InputError(f"Row {number} is {row!r}. A row must be a string or a dictionary.")
        yield {"text": row} if isinstance(row, str) else dict(row)


def chunks(rows: Rows, size: int = ROWS_AT_ONCE) -> Iterator[tuple[int, list[Row]]]:
    """Each with the number of rows before it."""
    remaining, before = as_rows(rows), 0
    while chunk := list(itertools.islice(remaining, size)):
        yield before, chunk
        before += len(chunk)


@contextlib.contextmanager
def numbered_after(before: int) -> Iterator[None]:
    """A task sees one chunk, so the "Row 3" with which its error starts may be the user's row 4,099."""
    try:
        yield
    except InputError as error:
        error.args = (re.sub(r"(?<=^Row )\d+", lambda number: str(before + int(number[0])), str(error)),)
        raise
