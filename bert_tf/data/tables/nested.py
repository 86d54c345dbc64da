"""A dotted name, such as `labels.label`, reaches into a column of objects or lists."""

import functools
from collections.abc import Sequence
from typing import Any

from bert_tf.data.tables.cells import Row, structured
from bert_tf.data.tables.columns import find_column


def path_of(name: str, columns: Sequence[str]) -> list[str] | None:
    """Splits a dotted name into its column and the fields below. Returns None for any other name."""
    parts = name.split(".")
    for size in range(len(parts) - 1, 0, -1) if name not in columns else ():
        if not (start := ".".join(parts[:size])).isdecimal() and (column := find_column(columns, start)):
            return [column, *parts[size:]]
    return None


def values(row: Row, paths: dict[str, list[str]]) -> Row:
    """Returns the value at each path, or None. List items are numbered from 0."""
    return {name: functools.reduce(_child, fields, dict.get(row, column)) for name, (column, *fields) in paths.items()}


def _child(value: Any, field: str) -> Any:
    if isinstance(value := structured(value), dict):
        return value.get(field)
    return value[int(field)] if isinstance(value, list) and field.isdecimal() and int(field) < len(value) else None
