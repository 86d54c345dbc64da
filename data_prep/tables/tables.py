"""The one way to open a user's file: as lines, or as a table (CSV, TSV, JSON Lines, a JSON array, xlsx or Parquet)."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from bert_tf import InputError, files, log
from bert_tf.files import limits
from bert_tf.files.read import PARQUET, ZIP
from data_prep.tables import delimited, json_rows, parquet, xlsx
from data_prep.tables.cells import Row, RowWithFaults, Unreadable
from data_prep.tables.columns import Chooser, Columns, is_header, is_known
from data_prep.tables.delimited import Record, filled

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, ".xlsx", ".xlsm", ".parquet")
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|\]?\s*$))')
_SAMPLE_ROWS = 100
_HEAD_LINES = 200


class Table:
    """Column names, and a stream of (number, row) that can be read once. `unit` is what the numbers count."""

    keeps_empty_rows = False  # for files whose rows must line up with another's

    def __init__(self, path: str, columns: list[str], rows: Iterable[tuple[int, Row]], unit: str = "line") -> None:
        self.path, self.columns, self._rows, self.unit = path, columns, rows, unit

    @staticmethod
    def of_objects(path: str, rows: Iterator[tuple[int, Row]], unit: str = "line") -> "Table":
        """Its columns are the fields of the first rows."""
        if not (head := list(itertools.islice(rows, _SAMPLE_ROWS))):
            raise InputError(f"{path} is empty. It should have a row for each example.")
        columns = list(dict.fromkeys(name for _, row in head for name in row))
        return Table(path, columns, itertools.chain(head, rows), unit)

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        return iter(self._rows)

    def where(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def chooser(self, columns: Columns) -> Chooser:
        return Chooser(self.path, self.columns)


class DelimitedTable(Table):
    """A CSV or TSV file, or a worksheet. `records` has the cells of its rows, whatever their number."""

    def __init__(self, path: str, records: Iterator[Record], unit: str = "line") -> None:
        self._first = next(records)
        self.records = self._without_empty_rows(records)
        header = [cell.strip() for cell in self._first[1][: filled(self._first[1])]]
        limits.check(len(header), limits.COLUMNS, f"{path}, {unit} {self._first[0]}: the row", "Check it.", "cells")
        counts = Counter(header)
        names = [
            name if name and counts[name] == 1 else f"{name} (column {number})".strip()
            for number, name in enumerate(header, 1)
        ]
        super().__init__(path, names, self._checked_rows(), unit)

    def has_no_header(self) -> None:
        """Makes the first row data, and names the columns by number."""
        self.records = itertools.chain([self._first], self.records)
        self.columns = [str(number) for number in range(1, len(self.columns) + 1)]

    def chooser(self, columns: Columns) -> Chooser:
        """Columns given by number mean that there is no header, unless the first row clearly is one."""
        if columns.all_numbers() and not is_header(self.columns, columns):
            log.info("%s: no header, so %s %d is the first row.", self.path, self.unit, self._first[0])
            self.has_no_header()
        return Chooser(self.path, self.columns, header_is_certain=False)

    def _without_empty_rows(self, records: Iterator[Record]) -> Iterator[Record]:
        empty = pending = 0
        for number, cells in records:
            if filled(cells) or (len(self._first[1]) == 1 and cells == [""]):  # "" is an empty text
                empty, pending = empty + pending, 0  # those at the end of the file are not worth a word
                yield number, cells
            elif self.keeps_empty_rows:
                yield number, [""] * len(self.columns)
            else:
                pending += 1
        if empty:
            log.info("%s: skipped %d empty rows.", self.path, empty)

    def _checked_rows(self) -> Iterator[tuple[int, Row]]:
        width, is_sheet = len(self.columns), self.unit == "row"
        for number, cells in self.records:
            if not filled(cells) <= width <= len(cells):
                fix = "Add the missing cells, and quote a text that holds a line break."
                if is_sheet:
                    fix = "Name the extra column, or clear it."
                elif len(cells) > width:
                    fix = "Put quotes round a text that holds the separator, or name the extra column."
                fault = f"this row has {len(cells)} cells, but {self.unit} {self._first[0]} has {width}"
                raise InputError(f"{self.where(number)}: {fault}. {fix}")
            if cells == self._first[1] and width > 1 and any(map(is_known, self.columns)):  # files were joined
                log.info("%s: skipped a repeat of the header.", self.where(number))
                continue
            row = dict(zip(self.columns, cells, strict=False))
            yield number, RowWithFaults(row) if is_sheet and Unreadable in map(type, cells) else row


class InputFile:
    """A file whose start can be looked at before choosing how to read it. It is opened once, as it may be a pipe."""

    def __init__(self, path: files.PathLike, encoding: str | None = None) -> None:
        self.path, self.suffix = os.fspath(path), suffix(os.fspath(path))
        self.is_binary = is_binary(path)
        self.is_table = self.is_binary or self.suffix in SUFFIXES  # whatever it holds
        longest = limits.DOCUMENT if self.suffix == ".json" else limits.LINE  # an array is often one line
        self._lines = files.read_lines(path, encoding, longest=longest)
        self.head = [] if self.is_binary else list(itertools.islice(self._lines, _HEAD_LINES))
        self.first = next(filter(str.strip, self.head), "")  # the first line that is not blank

    def lines(self) -> Iterator[str]:
        return itertools.chain(self.head, self._lines)

    def table(self) -> Table:
        if not self.is_binary:
            return parse_table(self.path, self.lines())
        if _start(self.path).startswith(PARQUET):
            return Table.of_objects(self.path, parquet.read_rows(self.path), "row")
        return DelimitedTable(self.path, delimited.from_header(self.path, xlsx.read_records(self.path)), "row")


def read_table(path: files.PathLike, encoding: str | None = None) -> Table:
    return InputFile(path, encoding).table()


def is_binary(path: files.PathLike) -> bool:
    """Whether it starts as xlsx or Parquet does, whatever its name."""
    return _start(path).startswith((ZIP, PARQUET))


def _start(path: files.PathLike) -> bytes:
    if files.is_special(path):  # a look into a pipe would use it up
        return b""
    with files.open_bytes(path) as stream:
        return stream.read(8)


def suffix(path: str) -> str:
    """The file name's ending, before that of any compression."""
    return os.path.splitext(re.sub(r"\.(gz|bz2|xz|zst)$", "", path.lower()))[1]


def parse_table(path: str, lines: Iterator[str]) -> Table:
    lines = (line.removeprefix("\ufeff") for line in lines)  # where two files were joined
    head = list(itertools.islice(lines, _HEAD_LINES))
    first, lines = next(filter(str.strip, head), ""), itertools.chain(head, lines)
    if suffix(path) not in JSON_SUFFIXES and not _JSON_START.match(first):
        return DelimitedTable(path, delimited.read_records(path, lines))
    read = json_rows.from_array if first.lstrip().startswith("[") else json_rows.from_lines
    return Table.of_objects(path, read(path, lines))
