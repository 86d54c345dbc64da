"""Reads a table's cell as a text, a list or an object."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from bert_tf import InputError

Row = dict[str, Any]  # cells by their columns' names
Numbered = tuple[int, Row]  # a row, after its number in the file

_STRING = re.compile(r"'(?:[^'\\]|\\.)*+'" + r'|"(?:[^"\\]|\\.)*+"')
_NUMPY_STRINGS = re.compile(rf"\[(?:\s*+(?:{_STRING.pattern}))++\s*+]")


def text_cell(row: Row, column: str, where: str) -> str:
    """Returns a cell's text. JSON may hold a text of digits as a number."""
    value = row.get(column)
    if isinstance(value, str) or (type(value) in (int, float) and value == value):  # NaN is pandas's empty cell
        return str(value)
    fault = f"is {value!r:.40}, not text" if value is not None else "is missing"
    raise InputError(f"{where}: {column!r} {fault}. Give the row a text, or remove it.")


def text_fields(row: Row, columns: Mapping[str, str | None], where: str) -> Row:
    for column in filter(None, columns.values()):
        if not text_cell(row, column, where).strip():
            raise InputError(f"{where}: {column!r} is empty. Give the row a text, or remove it.")
    return {field: str(row[column]) for field, column in columns.items() if column}


def id_field(row: Row, column: str | None) -> Row:
    return {"id": row[column]} if column in row else {}


def structured(cell: Any) -> Any:
    """Parses a list or dict written in JSON, Python or NumPy syntax. Returns other cells unchanged."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{")):
        return cell
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    if _NUMPY_STRINGS.fullmatch(text):  # it has no commas, so Python would join the items
        text = f"[{', '.join(_STRING.findall(text))}]"
    elif re.search(r"['\"]\s+\.\.\.\s+['\"]", text):  # NumPy has left out the middle
        return cell
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text), list | dict):
            return value
    return cell


def whole(value: Any) -> Any:
    """Turns 3.0 into 3: spreadsheets have no integers, nor has a pandas column with a gap."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


class Unreadable(str):
    """A cell with no value, such as a formula's error. The text says what is wrong, and where."""


class RowWithFaults(Row):
    """Raises only when an `Unreadable` cell is accessed, so unused columns may hold errors."""

    def __getitem__(self, column: str) -> Any:
        if isinstance(value := super().__getitem__(column), Unreadable):
            raise InputError(value)
        return value

    def get(self, column: str, default: Any = None) -> Any:
        return self[column] if column in self else default  # noqa: SIM401
