"""A program's data as a task's rows. What is not in that shape already goes through the commands' own readers."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bert_tf import InputError
from bert_tf.data.datasets import choices, inputs, labels, prediction_rows
from bert_tf.data.datasets.classifier_data import PROBLEMS
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import InMemory, InputFile
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.examples import Row

Data = Iterable[str | tuple[Any, ...] | list[Any] | Mapping[str, Any]] | os.PathLike[str]  # or a DataFrame

# The fields of which a row in a task's own shape has one from each group.
_LABELLED = {
    **{name: ({"text"}, {"label", "labels", "value", "values"}) for name in PROBLEMS},
    "tagging": ({"words"}, {"tags"}),
    "multiple_choice": ({"context"}, {"choices"}, {"label"}),
    "embedding": (set(),),  # never, since negatives go by many names
    "question_answering": ({"question"}, {"context"}),
}
# A tuple's fields, by its length.
_TUPLES: dict[str, dict[int, tuple[str, ...]]] = {
    **{name: {2: ("text", "label"), 3: ("text", "text_pair", "label")} for name in PROBLEMS},
    "embedding": {2: ("text", "text_pair"), 3: ("text", "text_pair", "negative")},
}


def listed(data: Any) -> list[Any]:
    if hasattr(data, "columns") and hasattr(data, "to_dict"):  # a DataFrame, which iterates over its column names
        return list(data.to_dict("records"))
    return [data] if isinstance(data, str | Mapping) else list(data)


def to_predict(data: Data | InputFile, wanted: RowFormat, options: TableOptions | None = None) -> Iterable[Row]:
    """A string is a text here, so only a `pathlib.Path` names a file."""
    options = options or TableOptions()
    if isinstance(data, os.PathLike | InputFile):
        return prediction_rows.read(data, wanted, options)
    rows = listed(data)
    if rows and all(isinstance(row, Mapping) and not _is_ready(row, wanted) for row in rows):
        return prediction_rows.read(InMemory("The data", rows), wanted, options)
    return (as_row(row, wanted, number) for number, row in enumerate(rows, 1))


def _is_ready(row: Mapping[str, Any], wanted: RowFormat) -> bool:
    if wanted.columns != wanted.fields and wanted.columns and row.keys() >= set(wanted.columns):
        return False
    return row.keys() >= set(wanted.fields) or (wanted.kind == "words" and "text" in row)


def as_row(row: Any, wanted: RowFormat, number: int) -> Row:
    if isinstance(row, Mapping):
        is_renamed = not _is_ready(row, wanted) and row.keys() >= set(wanted.columns)
        return dict(row) | {
            field: row[name] for field, name in zip(wanted.fields, wanted.columns, strict=False) if is_renamed
        }
    if isinstance(row, str) and wanted.kind == "choices":
        return next(choices.line_rows(f"Row {number}", iter([row])), {})
    if isinstance(row, str) and len(wanted.fields) == 2 and row.strip() and inputs.PAIR_SEPARATOR not in row:
        raise InputError(f"Row {number} is one text, but this model takes {wanted.fields}. Give a list of such tuples.")
    if isinstance(row, str):
        return inputs.line_row(f"Row {number}", row, wanted) if wanted.kind == "texts" else {"text": row}
    if not isinstance(row, tuple | list) or not row:
        raise InputError(f"Row {number} is {row!r}. A row must be a string or a dictionary, or a tuple for a pair.")
    if wanted.kind == "words":
        return {"words": list(row)}
    if wanted.kind == "choices":
        return {"context": row[0], "choices": row[1] if len(row) == 2 else list(row[1:])}
    fields = ("text", "text_pair")[: len(row)] if wanted.may_pair else wanted.fields
    if len(row) != len(fields):
        raise InputError(f"Row {number} has {len(row)} items, but this model takes {' and '.join(fields)}.")
    return dict(zip(fields, row, strict=True))


def labelled(name: str, data: Data | str, task_name: str, reader: Reader, options: TableOptions) -> list[Row]:
    """`name` is the argument's. A string is a path here."""
    if isinstance(data, str | os.PathLike):
        return reader.read_file(os.path.expanduser(data), True)
    rows = list(_mappings(listed(data), _TUPLES.get(task_name, {})))
    is_frame = hasattr(data, "columns")
    is_ready = not is_frame and any(all(row.keys() & group for group in _LABELLED.get(task_name, ())) for row in rows)
    if is_ready and task_name == "multi_label":  # which the task itself takes only as lists of names
        cells = [row.get("label", row.get("labels")) for _, row in InMemory(name, rows).table()]
        lists = [cell for cell in cells if isinstance(cell, list)]
        is_ready = not labels.is_multi_hot(lists) and not any(isinstance(cell, str) for cell in cells)
    if not rows or (is_ready and options == TableOptions(encoding=options.encoding, delimiter=options.delimiter)):
        return rows
    return reader.read_file(InMemory(name, rows), True)


def _mappings(rows: list[Any], tuples: dict[int, tuple[str, ...]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        if isinstance(row, tuple | list) and len(row) in tuples:
            yield dict(zip(tuples[len(row)], row, strict=True))
        elif isinstance(row, str | Mapping):
            yield {"text": row} if isinstance(row, str) else dict(row)
        else:
            raise InputError(f"Row {number} is {row!r}. A row must be a dictionary.")
