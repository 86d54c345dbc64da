"""A dotted name, such as `labels.label`, reaches into a column of objects or lists."""

from collections.abc import Sequence
from typing import Any

from bert_tf.data.tables.cells import Row, structured
from bert_tf.data.tables.columns import find_column


def path_of(name: str, columns: Sequence[str]) -> list[str] | None:
    """The column that the name begins with, and the fields below it. None if it is a column's own name, or none's."""
    parts = name.split(".")
    for size in range(len(parts) - 1, 0, -1) if name not in columns else ():
        if not (start := ".".join(parts[:size])).isdecimal() and (column := find_column(columns, start)):
            return [column, *parts[size:]]
    return None


def value_at(row: Row, path: Sequence[str]) -> Any:
    """None if the row has nothing there. A list's items are numbered from 0."""
    value = row.get(path[0])
    for field in path[1:]:
        if isinstance(value := structured(value), dict):
            value = value.get(field)
        elif isinstance(value, list) and field.isdecimal() and int(field) < len(value):
            value = value[int(field)]
        else:
            return None
    return value
