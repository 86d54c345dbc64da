"""Logs what was read, before a run spends time on it. Most misread files can be noticed here."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bert_tf import InputError, log
from bert_tf.tasks.examples import Examples, Row
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.text.base import BaseTokenizer
from bert_tf.text.tokenizer import warn_of_unknowns

_COMMONEST, _RAREST = 15, 5


def describe_problem(task: SupervisedTask, rows: Sequence[Row], first_row: Row) -> None:
    found = Counter(label for classes in task.labels_in(rows) for label in classes)
    labels = task.settings().get("labels", ())
    if found.keys() <= set(labels):  # so that a label with no rows is listed too
        found = Counter({**dict.fromkeys(labels, 0), **found})
    counts = [f"{label[:60]!r} {count:,}" for label, count in found.most_common()]
    shown = counts if len(counts) <= _COMMONEST + _RAREST else [*counts[:_COMMONEST], "...", *counts[-_RAREST:]]
    classes = f" {len(counts):,} class{'es' * (len(counts) > 1)}: {', '.join(shown)}." if counts else ""
    log.info(f"The problem is {task.name}.{classes}")
    log.info(f"The first row, as read: {json.dumps(_shortened(first_row), ensure_ascii=False, default=str)}")


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _shortened(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_shortened, value[:12]), *["..."] * (len(value) > 12)]
    return f"{value[:100]}..." if isinstance(value, str) and len(value) > 100 else value


def describe(name: str, rows: list[Row], examples: Examples, task: SupervisedTask, tokenizer: BaseTokenizer) -> None:
    if not len(examples):
        raise InputError(f"The {name} data has no usable rows. Check the file.")
    count = f" in {len(examples):,} examples" if len(examples) != len(rows) else ""
    lengths = examples.summary or f"{examples.lengths.mean():.0f} tokens on average, of {task.max_seq_length} allowed"
    log.info(f"{name}: {len(rows):,} rows{count}, {lengths}; {examples.num_truncated:,} cut to length.")
    ids = examples.tokens["input_ids"]
    # A tagger's test rows may have a text in place of their words.
    cells = (row.get(field, row.get("text")) for row in rows for field in task.row_format.fields)
    texts = (cell if isinstance(cell, str) else " ".join(cell) for cell in cells if cell is not None)
    warn_of_unknowns(int((ids == tokenizer.unk_id).sum()), len(ids), lambda: tokenizer.unknown_words(texts))
