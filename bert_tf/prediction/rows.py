"""Runs the model on a chunk of rows at a time, so that input of any size fits in memory."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf.runtime.runner import Runner
from bert_tf.tasks.examples import Arrays, Examples, Row

Rows = Iterable[str | Mapping[str, Any]]

ROWS_AT_ONCE = 4096  # enough to pack well, and few enough to stream a file of any size
_CHARACTERS_AT_ONCE = 1 << 23
_NUMBERS_AT_ONCE = 1 << 20  # scores in a chunk's answers, at about 100 bytes each


def chunks(rows: Rows, size: int = ROWS_AT_ONCE) -> Iterator[tuple[int, list[Row]]]:
    """Yields the number of rows so far, and the next chunk. A chunk of long texts ends early."""
    chunk, before, characters = [], 0, 0
    for row in rows:
        chunk.append({"text": row} if isinstance(row, str) else dict(row))
        characters += sum(len(cell) for cell in chunk[-1].values() if isinstance(cell, str))
        if len(chunk) == size or characters > _CHARACTERS_AT_ONCE:
            yield before, chunk
            chunk, before, characters = [], before + len(chunk), 0
    if chunk:
        yield before, chunk


def run_in_chunks(
    model: Runner, rows: Rows, batch_size: int, rows_at_once: int = ROWS_AT_ONCE
) -> Iterator[tuple[list[Row], Examples, Arrays]]:
    for before, chunk in chunks(rows, rows_at_once):
        examples = model.task.featurize(chunk, model.tokenizer, first_number=before + 1)
        label = f"rows {before + 1:,} to {before + len(chunk):,}"
        yield chunk, examples, model.run(examples, batch_size, label).predictions


def predict_rows(model: Runner, rows: Rows, batch_size: int) -> Iterator[Row]:
    scores_per_row = len(model.task.settings().get("labels", ())) or 1
    at_once = min(ROWS_AT_ONCE, max(batch_size, _NUMBERS_AT_ONCE // scores_per_row))
    for chunk, examples, predictions in run_in_chunks(model, rows, batch_size, at_once):
        yield from model.answers(chunk, examples, predictions)
