"""Converts Python data to a task's rows, with the reader that the commands use."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf import InputError
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import InMemory, InputFile
from bert_tf.tasks.examples import Row

Data = Iterable[str | tuple[Any, ...] | list[Any] | Mapping[str, Any]] | os.PathLike[str]  # or a DataFrame


def listed(data: Any) -> list[Any]:
    if hasattr(data, "columns") and hasattr(data, "to_dict"):  # a DataFrame, which iterates over its column names
        return list(data.to_dict("records"))
    return [data] if isinstance(data, str | Mapping) else list(data)


def to_predict(data: Data | InputFile, reader: Reader) -> Iterable[Row]:
    """Returns the rows to predict for. A string is a text here, so only a `pathlib.Path` names a file."""
    if isinstance(data, os.PathLike | InputFile):
        return reader.read_inputs(data)
    rows = listed(data)
    if rows and all(isinstance(row, Mapping) and not reader.is_ready_to_predict(row) for row in rows):
        return reader.read_inputs(InMemory("The data", rows))
    return (reader.as_row(row, number) for number, row in enumerate(rows, 1))


def labelled(name: str, data: Data | str, reader: Reader) -> list[Row]:
    """Returns labelled rows. A string is a path here. Errors call the data `name`."""
    if isinstance(data, str | os.PathLike):
        return reader.read_file(os.path.expanduser(data))
    rows = [_as_dict(item, number, reader) for number, item in enumerate(listed(data), 1)]
    has_options = dataclasses.replace(reader.options, encoding=None, delimiter=None) != TableOptions()
    if rows and (has_options or hasattr(data, "columns") or not reader.is_ready_to_train(rows)):
        return reader.read_file(InMemory(name, rows))
    return rows


def _as_dict(item: Any, number: int, reader: Reader) -> Row:
    if isinstance(item, str | Mapping):
        return {"text": item} if isinstance(item, str) else dict(item)
    for fields in reader.tuple_fields:
        if isinstance(item, tuple | list) and len(item) == len(fields):
            return dict(zip(fields, item, strict=True))
    raise InputError(f"Row {number} is {item!r}. A row must be a dictionary.")
