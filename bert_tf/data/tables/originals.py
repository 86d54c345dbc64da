"""Recovers a table's original rows, with all columns and types, so that `predict` can write them out.

The readers give a task only what it needs: a worksheet's cells as text, and Parquet's values as JSON has them.
"""

import contextlib
import dataclasses
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from bert_tf import files
from bert_tf.data.tables import binary, parquet, tables, xlsx
from bert_tf.data.tables.cells import Numbered, Row, Unreadable
from bert_tf.data.tables.columns import NO_FLAGS, Columns

_BATCH_ROWS = 256


@dataclasses.dataclass(frozen=True)
class SheetCell:
    """A worksheet's number, date or boolean."""

    value: Any
    number_format: str
    text: str  # for formats that have no types

    @property
    def has_leading_zeros(self) -> bool:
        """True of a postal code stored as a number with the format 00000."""
        return bool(re.fullmatch(r"0\d+", self.text))


class RecordingFile(tables.InputFile):
    """Queues each row that a reader takes from the table, for `with_originals`."""

    def __init__(self, path: files.PathLike, encoding: str | None = None, delimiter: str | None = None) -> None:
        super().__init__(path, encoding, delimiter)
        self._table: tables.Table | None = None
        self._columns_of_header: list[str] = []  # a reader that finds no header replaces them with numbers
        self._taken: deque[Numbered] = deque()

    def table(self, columns: Columns = NO_FLAGS) -> tables.Table:
        self._table = table = super().table(columns)
        self._columns_of_header = table.columns
        table.rows = self._recorded(table.rows, table.nested_columns)
        return table

    def _recorded(self, rows: Iterable[Numbered], added: list[str]) -> Iterator[Numbered]:
        for number, row in rows:
            self._taken.append((number, {name: v for name, v in row.items() if name not in added} if added else row))
            yield number, row

    def header(self) -> dict[str, str]:
        """Maps each column's name to the file's spelling of it. Call it after reading the rows."""
        if not (table := self._table):
            return {}
        names = [name for name in table.columns if name not in table.nested_columns]
        if isinstance(table, tables.DelimitedTable) and table.columns is self._columns_of_header:
            return dict(zip(names, table.first_cells, strict=False))
        return {name: name for name in names}

    def with_originals(self, rows: Iterable[Row]) -> Iterator[tuple[str, Row, Row]]:
        """Yields (location, row, original) for each row that a reader made from this file."""
        with contextlib.ExitStack() as stack:
            typed: Any = None
            for count, row in enumerate(rows, 1):
                if not (table := self._table):  # plain text or CoNLL
                    yield f"{self.path}, row {count}", row, row
                    continue
                number, original = self._taken.popleft()
                if self.is_binary and isinstance(table, tables.DelimitedTable):
                    typed = typed or stack.enter_context(contextlib.closing(xlsx.cell_rows(self.path, log_sheet=False)))
                    cells = next(pairs for sheet_row, pairs, _ in typed if sheet_row == number)
                    cells += [(None, None)] * (len(original) - len(cells))
                    pairs = zip(original.items(), cells, strict=False)
                    original = {name: _sheet_value(text, *cell) for (name, text), cell in pairs}
                elif typed or (count == 1 and self.is_parquet):
                    typed = typed or stack.enter_context(contextlib.closing(_parquet_rows(self.path)))
                    original = next(typed)
                yield table.where(number), row, original


def _sheet_value(text: str, cell: Any, result: Any) -> Any:
    """Returns a cell's typed value. `text` is the reader's. A formula with no saved result becomes text."""
    if isinstance(text, Unreadable):
        return result.value if result.data_type == "e" else getattr(cell.value, "text", cell.value)
    if result is None or result.value is None or isinstance(result.value, str):
        return text or None
    if re.fullmatch("0+", result.number_format) and text.isdecimal():
        text = text.zfill(len(result.number_format))
    return SheetCell(result.value, result.number_format, text)


def parquet_batches(local: str) -> Iterator[Any]:
    import pyarrow.parquet as pq  # late, since it is slow to load

    with pq.ParquetFile(local, buffer_size=1 << 20, pre_buffer=False) as file:
        yield from file.iter_batches(_BATCH_ROWS, use_threads=False)


def _parquet_rows(path: str) -> Generator[Row, None, None]:
    with binary.opened(path, "a Parquet file", "pyarrow") as (_, local):
        for batch in parquet_batches(local):
            for values in zip(*map(_python_values, batch.columns), strict=True):
                yield dict(zip(batch.schema.names, values, strict=True))


def _python_values(column: Any) -> list[Any]:
    import pyarrow as pa

    dtype = column.type
    if getattr(dtype, "unit", None) == "ns":  # Python has no nanoseconds, so a column that uses them is text
        coarser = pa.timestamp("us", dtype.tz) if pa.types.is_timestamp(dtype) else None
        try:
            column = column.cast(coarser or (pa.time64 if pa.types.is_time(dtype) else pa.duration)("us"))
        except pa.ArrowInvalid:
            column = column.cast(pa.string())
    return parquet.python_values(column)
