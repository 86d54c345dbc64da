"""The base class of the table writers."""

import abc
import base64
import json
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.data.tables.cells import Row
from bert_tf.data.tables.originals import SheetCell
from bert_tf.prediction.output.destination import Destination


class TableWriter(abc.ABC):
    def __init__(self, destination: Destination) -> None:
        self.destination = destination

    def preview(self, where: str, row: Row) -> None:  # noqa: B027
        """Sees each row before the model runs, and may refuse one that the format cannot hold."""

    @abc.abstractmethod
    def write(self, names: Sequence[str], header: Sequence[str], rows: Iterator[list[Any]]) -> None:
        """`names` are the columns' distinct names. `header` spells them as the input did, perhaps blank or repeated."""


def as_text(cell: Any) -> str:
    """Converts a cell to text. Lists and objects become JSON, which our readers parse."""
    if cell is None or cell != cell:  # NaN is pandas's empty cell
        return ""
    if isinstance(cell, SheetCell):
        return cell.text
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=as_text)
    if isinstance(cell, bytes):
        try:
            return cell.decode()  # older Parquet writers do not mark their strings as text
        except UnicodeDecodeError:
            return base64.b64encode(cell).decode()
    return str(cell)
