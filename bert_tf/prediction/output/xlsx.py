"""Writes an xlsx workbook a row at a time. It has no formula cells, and a text never becomes a number."""

import datetime
import decimal
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.rich_text import CellRichText

from bert_tf.data.tables.cells import Row
from bert_tf.data.tables.originals import SheetCell
from bert_tf.files import limits
from bert_tf.prediction.output.writer import TableWriter, as_text

_FIX = "Name an --output_file that ends in .csv or .parquet."
_DIGITS = 15  # Excel keeps this many significant digits
_TEXT_FORMAT = "@"  # keeps a cell as text even after it is edited
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # a workbook escapes these, as in _x001B_
_INSIDE_AN_ESCAPE = re.compile("(?<=_)(?=x[0-9A-Fa-f]{4})")  # splits a text that only looks like such an escape


class XlsxWriter(TableWriter):
    _rows = 0

    def preview(self, where: str, row: Row) -> None:
        self._rows += 1
        limits.check(self._rows, limits.SHEET_ROWS - 1, f"{where}: the worksheet", _FIX, "rows below its header")
        for name, cell in row.items():
            _check_length(as_text(cell), f"{where}: for an xlsx cell, {name!r:.40}")

    def write(self, names: Sequence[str], header: Sequence[str], rows: Iterator[list[Any]]) -> None:
        limits.check(len(header), limits.COLUMNS, self.destination.name, _FIX, "columns")
        with self.destination.open() as stream:
            book = openpyxl.Workbook(write_only=True)
            sheet = book.create_sheet("predictions")
            sheet.freeze_panes = "A2"
            try:
                sheet.append([_cell(sheet, name, "For an xlsx cell, a column's name") for name in header])
                for number, row in enumerate(rows, 2):
                    sheet.append([_cell(sheet, cell, f"{self.destination.name}, row {number}: a cell") for cell in row])
            finally:
                sheet.close()
            book.save(stream)


def _check_length(text: str, what: str) -> None:
    """Refuses a text that openpyxl would silently truncate. Excel counts UTF-16 code units."""
    limits.check(len(text.encode("utf-16-le", "surrogatepass")) // 2, limits.SHEET_CELL, what, _FIX)


def _cell(sheet: Any, original: Any, what: str) -> Any:
    from_sheet = isinstance(original, SheetCell)
    value = original.value if from_sheet else original
    if not (from_sheet or _keeps_its_type(value)):
        return _text_cell(sheet, as_text(value), what)
    if type(value) in (int, float):
        cell = WriteOnlyCell(sheet, repr(value))  # since openpyxl would round it to 16 digits
        cell.data_type = "n"
    else:
        cell = WriteOnlyCell(sheet, value)
    if from_sheet:
        cell.number_format = original.number_format
    elif type(value) is int:
        cell.number_format = "0"  # or an id of 12 digits shows as 1.23457E+11
    return cell


def _keeps_its_type(value: Any) -> bool:
    """Whether a worksheet can hold this value exactly. If not, it is written as text."""
    if isinstance(value, int):
        return abs(value) < 10**_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, decimal.Decimal):
        return len(value.as_tuple().digits) <= _DIGITS
    if isinstance(value, datetime.date | datetime.time):  # Excel has milliseconds, no time zones, and starts in 1900
        is_too_fine = getattr(value, "microsecond", 0) % 1000
        return not (is_too_fine or getattr(value, "tzinfo", None) or getattr(value, "year", 1900) < 1900)
    return isinstance(value, datetime.timedelta)


def _text_cell(sheet: Any, text: str, what: str) -> Any:
    if not text:
        return None
    _check_length(text, what)
    # Excel looks for escapes within each run of a cell's text, and other readers join the runs.
    runs = [_NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", run) for run in _INSIDE_AN_ESCAPE.split(text)]
    cell = WriteOnlyCell(sheet, text if runs == [text] else CellRichText(runs))
    cell.data_type = "s"  # openpyxl takes =1+1 for a formula, and #N/A for an error
    if len(text) < 256:  # older versions of Excel show a longer text in this format as ####
        cell.number_format = _TEXT_FORMAT
    return cell
