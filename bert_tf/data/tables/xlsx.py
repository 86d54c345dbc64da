"""Reads a workbook's one sheet as the cells of its CSV export."""

import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Generator, Iterator
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.tables import binary
from bert_tf.data.tables.cells import Unreadable, whole
from bert_tf.data.tables.columns import is_known
from bert_tf.data.tables.delimited import Record, filled
from bert_tf.files import limits

_SAMPLE_ROWS = 100
_HEADER_ROWS = 12
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # XML cannot hold these characters, so Excel spells them out


def read_records(path: str) -> Iterator[Record]:
    """Yields rows padded to one width, since a sheet does not store trailing empty cells."""
    records = (
        (number, [_text(path, cell, result, never_calculated) for cell, result in pairs])
        for number, pairs, never_calculated in cell_rows(path)
    )
    head = list(itertools.islice(records, _SAMPLE_ROWS))
    width = max((filled(cells) for _, cells in head), default=0)
    for number, cells in itertools.chain(head, records):
        cells = cells[: filled(cells)]
        yield number, cells and cells + [""] * (width - len(cells))


def cell_rows(path: str, log_sheet: bool = True) -> Generator[tuple[int, list[Any], bool], None, None]:
    """Yields each row's number, its (cell as typed, saved result) pairs, and whether results are placeholders."""
    with binary.opened(path, "an xlsx workbook", "openpyxl") as (openpyxl, local), contextlib.ExitStack() as stack:
        never_calculated = _inspect(path, local)

        def load(data_only: bool) -> Any:
            stream = stack.enter_context(open(local, "rb"))  # given a name, openpyxl would insist on its ending
            with warnings.catch_warnings(action="ignore"):  # about styles and other parts that we do not read
                return openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)

        sheet = _only_sheet(path, load(data_only=False), log_sheet)

        def saved_rows() -> Iterator[tuple[int, Any]]:  # a second pass, which starts only if there is a formula
            yield from _rows(path, load(data_only=True)[sheet.title])

        saved = saved_rows()
        for number, row in _rows(path, sheet):
            results = row
            if any(cell.data_type == "f" for cell in row):
                results = next(cells for saved_number, cells in saved if saved_number == number)
            yield number, list(zip(row, results, strict=True)), never_calculated


def _inspect(path: str, local: str) -> bool:
    """Checks the declared sizes, which zipfile enforces. Returns whether formula results are placeholders."""
    with zipfile.ZipFile(local) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path} is a zip archive, but no xlsx workbook. Unpack it, or save it as xlsx or CSV.")
        parts = archive.infolist()
        for part in parts:
            limits.check_expansion(path, part.file_size, part.compress_size)
        limits.check_expansion(path, sum(part.file_size for part in parts), files.size(local))
        held = sum(part.file_size for part in parts if not part.filename.startswith(("xl/worksheets/", "xl/media/")))
        limits.check(held, limits.DOCUMENT, path, "Save the table as CSV or Parquet.", "bytes of strings and styles")
        return bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))


def _rows(path: str, sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs record too small a size, and the rest would be lost
    rows = sheet.iter_rows()
    for number in itertools.count(1):
        with warnings.catch_warnings(action="ignore"):
            row = next(rows, None)
        if row is None:
            return
        limits.check(number, limits.SHEET_ROWS, f"{path}: the sheet {sheet.title!r}", "Save it as CSV.", "rows")
        yield number, row


def _only_sheet(path: str, book: Any, log_sheet: bool) -> Any:
    """Returns the data sheet, ignoring empty and hidden sheets, and notes beside one with well-known columns."""

    def has_content(sheet: Any) -> bool:
        return any(str(cell.value).strip() for _, row in _rows(path, sheet) for cell in row if cell.value is not None)

    def names_columns(sheet: Any) -> bool:
        top = (row for _, row in itertools.islice(_rows(path, sheet), _HEADER_ROWS))
        return any(is_known(cell.value) for row in top for cell in row if isinstance(cell.value, str))

    used = list(filter(has_content, book.worksheets))
    shown = [sheet for sheet in used if sheet.sheet_state == "visible"] or used
    if len(shown) > 1:
        shown = list(filter(names_columns, shown)) or shown
    if not shown:
        raise InputError(f"{path} is empty. It should have a header and a row for each example.")
    if len(shown) > 1:
        raise InputError(
            f"{path} has several sheets: {', '.join(repr(sheet.title) for sheet in shown)}. "
            "Save the one to read as a file of its own, or hide the others."
        )
    if log_sheet and (others := [sheet.title for sheet in used if sheet not in shown]):
        log.info(f"{path}: read the sheet {shown[0].title!r}, and not {', '.join(map(repr, others))}.")
    return shown[0]


def _text(path: str, cell: Any, result: Any, never_calculated: bool) -> str:
    value = result.value
    # Programs that cannot calculate store no result, or 0. An empty text has the type "str".
    if cell.data_type == "f" and result.data_type == "n" and (value is None or (never_calculated and value == 0)):
        return Unreadable(
            f"{path}, row {cell.row}: {cell.coordinate} is a formula with no saved result. "
            "Open the workbook in a spreadsheet and save it. If it is a text that starts with =, store it as text."
        )
    if result.data_type == "e":
        return Unreadable(f"{path}, row {cell.row}: {cell.coordinate} holds the error {value}. Mend the cell.")
    if isinstance(value, str):
        limits.check(len(value), limits.LINE, f"{path}, row {cell.row}: {cell.coordinate}", "Split its text.")
        return re.sub("\r\n?", "\n", _CONTROL_ESCAPE.sub(lambda found: chr(int(found[1], 16)), value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if isinstance(value, float):
        value = whole(float(f"{value:.15g}"))  # the digits that a spreadsheet shows
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
