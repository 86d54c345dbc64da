"""A user's rows, taken a chunk at a time so that any number of them fits in memory."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Arrays, Examples, Row

Rows = Iterable[str | Mapping[str, Any]]

ROWS_AT_ONCE = 4096  # enough to pack well, and few enough to stream a file of any size
_CHARACTERS_AT_ONCE = 1 << 23
_NUMBERS_AT_ONCE = 1 << 20  # in answers, where each takes some 100 bytes


def as_rows(rows: Rows) -> Iterator[Row]:
    return ({"text": row} if isinstance(row, str) else dict(row) for row in rows)


def chunks(rows: Rows, size: int = ROWS_AT_ONCE) -> Iterator[tuple[int, list[Row]]]:
    """Each with the number of rows before it."""
    remaining, before = as_rows(rows), 0
    while chunk := list(_up_to_enough_text(itertools.islice(remaining, size))):
        yield before, chunk
        before += len(chunk)


def _up_to_enough_text(rows: Iterator[Row]) -> Iterator[Row]:
    characters = 0
    for row in rows:
        yield row
        characters += sum(len(cell) for cell in row.values() if isinstance(cell, str))
        if characters > _CHARACTERS_AT_ONCE:
            return


def run_in_chunks(
    model: Runner, rows: Rows, batch_size: int, rows_at_once: int = ROWS_AT_ONCE
) -> Iterator[tuple[list[Row], Examples, Arrays]]:
    """Each chunk's rows, their examples, and the network's predictions."""
    for before, chunk in chunks(rows, rows_at_once):
        examples = model.task.featurize(chunk, model.tokenizer, first_number=before + 1)
        label = f"rows {before + 1:,} to {before + len(chunk):,}"
        yield chunk, examples, model.run(examples, batch_size, label).predictions


def predict_rows(model: Runner, rows: Rows, batch_size: int) -> Iterator[Row]:
    """Streams an answer for each row."""
    at_once = min(
        ROWS_AT_ONCE, max(batch_size, _NUMBERS_AT_ONCE // (len(model.task.settings().get("labels", ())) or 1))
    )
    for chunk, examples, predictions in run_in_chunks(model, rows, batch_size, at_once):
        yield from model.answers(chunk, examples, predictions)
