"""Opens a user's data as lines, or as a table (CSV, TSV, JSON, xlsx, Parquet or a folder of texts)."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from bert_tf import InputError, files, log
from bert_tf.data.tables import delimited, folders, json_rows, nested, parquet, xlsx
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Numbered, Row, RowWithFaults, Unreadable
from bert_tf.data.tables.columns import ID_NAMES, NO_FLAGS, PAIR_NAMES, Chooser, Columns, is_header, is_known, key
from bert_tf.data.tables.delimited import Record, filled
from bert_tf.files import limits
from bert_tf.files.read import PARQUET, ZIP

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, ".xlsx", ".xlsm", ".parquet")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|\]?\s*$))')
_STATEMENT = re.compile(r"\s.*[.!]$|\w{4}[。！]$")  # not a header, though a survey's question may be
_SPELLED = {"\\t": "\t", "tab": "\t"}  # since a tab is hard to type
Parsed = TypeVar("Parsed")
_SAMPLE_ROWS = 100
_HEAD_LINES = 200


class Table:
    """Column names, and a stream of (number, row) that can be read once. `unit` is what the numbers count."""

    keeps_empty_rows = False  # for files whose rows must line up with another's

    def __init__(self, path: str, columns: list[str], rows: Iterable[Numbered], unit: str, bad_rows: BadRows) -> None:
        self.path, self.columns, self.rows, self.unit, self.bad_rows = path, columns, rows, unit, bad_rows
        self.may_have_more_columns = False
        self.nested_columns: list[str] = []  # added by `reach_into`

    @staticmethod
    def of_objects(path: str, rows: Iterator[Numbered], unit: str, bad_rows: BadRows) -> "Table":
        head = list(itertools.islice(rows, _SAMPLE_ROWS))
        table = Table(path, _fields(head), (), unit, bad_rows)
        if not head:
            table.bad_rows.report(path, 0, "is empty. It should have a row for each example.")
        table.rows = itertools.chain(head, table._without_late_fields(rows) if files.is_special(path) else rows)
        table.may_have_more_columns = len(head) == _SAMPLE_ROWS
        return table

    def _without_late_fields(self, rows: Iterator[Numbered]) -> Iterator[Numbered]:
        keys = set(map(key, self.columns))
        roles = [ID_NAMES, *(PAIR_NAMES.get(name, ()) for name in keys)]
        lacking = {name for names in roles if keys.isdisjoint(names) for name in names}
        for number, row in rows:
            if late := [name for name, value in row.items() if value is not None and key(name) in lacking]:
                raise InputError(
                    f"{self.where(number)}: {late[0]!r} first appears here, but a pipe's fields must appear in its "
                    f"first {_SAMPLE_ROWS} rows. Save the rows to a file, and give that."
                )
            yield number, row

    def parsed(self, parse: Callable[[str, Row], Parsed]) -> Iterator[tuple[int, Parsed]]:
        """Yields (number, parse(location, row)). The caller reports `bad_rows` at the end."""
        for number, row in self:
            with self.bad_rows.noted(number):
                yield number, parse(self.where(number), row)

    def __iter__(self) -> Iterator[Numbered]:
        return iter(self.rows)

    def where(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"

    def reach_into(self, names: Iterable[str]) -> Self:
        """Adds a column for each dotted name, such as `labels.label`, that one of the first rows has a value for."""
        if not (paths := {name: path for name in names if (path := nested.path_of(name, self.columns))}):
            return self
        rows = iter(self.rows)
        head = list(itertools.islice(rows, _SAMPLE_ROWS))
        present = {name for _, row in head for name, value in nested.values(row, paths).items() if value is not None}
        paths = {name: path for name, path in paths.items() if name in present}
        self.rows = ((n, type(row)(row | nested.values(row, paths))) for n, row in itertools.chain(head, rows))
        self.columns += paths
        self.nested_columns += paths
        return self

    def chooser(self, columns: Columns) -> Chooser:
        return Chooser(self.path, self.reach_into(columns.names()).columns)

    def columns_without_header(self) -> Columns | None:
        return None


class DelimitedTable(Table):
    """A CSV or TSV file, or a worksheet. `records` has each row's cells, before their number is checked."""

    def __init__(self, path: str, records: Iterator[Record], unit: str, bad_rows: BadRows, hint: str = "") -> None:
        (self.first_number, self.first_cells), self._hint = next(records), hint
        self.records = self._without_empty_rows(records)
        header = [cell.strip() for cell in self.first_cells[: filled(self.first_cells)]]
        limits.check(len(header), limits.COLUMNS, f"{path}, {unit} {self.first_number}: the row", "Check it.", "cells")
        counts = Counter(header)
        names = [
            name if name and counts[name] == 1 else f"{name} (column {number})".strip()
            for number, name in enumerate(header, 1)
        ]
        super().__init__(path, names, self._checked_rows(), unit, bad_rows)

    def has_no_header(self, last_wanted: int = 0) -> None:
        """Treats the first row as data, and numbers the columns. That row's last cells may be empty."""
        self.records = itertools.chain([(self.first_number, self.first_cells)], self.records)
        width = max(len(self.columns), min(last_wanted, len(self.first_cells)))
        self.columns = [str(number) for number in range(1, width + 1)]

    def chooser(self, columns: Columns) -> Chooser:
        """Columns given by number mean that there is no header, unless the first row clearly is one."""
        if columns.all_numbers() and not is_header(self.columns, columns):
            log.info("%s: no header, so %s %d is the first row.", self.path, self.unit, self.first_number)
            self.has_no_header(max(columns.all_numbers()))
        self.reach_into(columns.names())
        return Chooser(self.path, self.columns, header_is_certain=False, hint=self._hint)

    def columns_without_header(self) -> Columns | None:
        """Returns the columns by number, if there are two and the first row is clearly a text and a label."""
        texts = list(map(is_statement, self.columns))
        if self.first_number > 1 or sorted(texts) != [False, True] or any(map(is_known, self.columns)):
            return None
        return Columns("1", "", "2") if texts[0] else Columns("2", "", "1")

    def _without_empty_rows(self, records: Iterator[Record]) -> Iterator[Record]:
        empty = pending = 0
        for number, cells in records:
            if filled(cells) or (len(self.first_cells) == 1 and cells == [""]):  # "" is an empty text
                empty, pending = empty + pending, 0  # trailing empty rows are not logged
                yield number, cells
            elif self.keeps_empty_rows:
                yield number, [""] * len(self.columns)
            else:
                pending += 1
        if empty:
            log.info("%s: skipped %d empty rows.", self.path, empty)

    def _checked_rows(self) -> Iterator[Numbered]:
        width, is_sheet = len(self.columns), self.unit == "row"
        for number, cells in self.records:
            if not filled(cells) <= width <= len(cells):
                fix = "Add the missing cells, and quote a text that holds a line break."
                if is_sheet:
                    fix = "Name the extra column, or clear it."
                elif len(cells) > width:
                    fix = "Put quotes round a text that holds the separator, or name the extra column."
                fault = f"this row has {len(cells)} cells, but {self.unit} {self.first_number} has {width}"
                with self.bad_rows.noted(number):
                    raise InputError(f"{self.where(number)}: {fault}. {fix}")
                continue
            if cells == self.first_cells and width > 1 and any(map(is_known, self.columns)):  # files were joined
                log.info("%s: skipped a repeat of the header.", self.where(number))
                continue
            row = dict(zip(self.columns, cells, strict=False))
            yield number, RowWithFaults(row) if is_sheet and Unreadable in map(type, cells) else row


class InputFile:
    """A file whose start can be looked at before choosing how to read it. It is opened once, as it may be a pipe."""

    def __init__(self, path: files.PathLike, encoding: str | None = None, delimiter: str | None = None) -> None:
        self.path, self.suffix, self.bad_rows = os.fspath(path), suffix(os.fspath(path)), BadRows()
        self.encoding, self.delimiter = encoding, _SPELLED.get(delimiter or "", delimiter)
        self.is_binary = files.is_folder(path) or is_binary(path)  # so it has no lines
        self.is_table = self.is_binary or self.suffix in SUFFIXES or bool(delimiter)  # whatever it holds
        longest = limits.DOCUMENT if self.suffix == ".json" else limits.LINE  # an array is often one line
        self._lines = files.read_lines(path, encoding, longest=longest)
        self.head = [] if self.is_binary else list(itertools.islice(self._lines, _HEAD_LINES))
        self.first = next(filter(str.strip, self.head), "")  # the first line that is not blank

    @property
    def is_parquet(self) -> bool:
        return self.is_binary and not files.is_folder(self.path) and _start(self.path).startswith(PARQUET)

    @staticmethod
    def of(source: "Source", encoding: str | None = None, delimiter: str | None = None) -> "InputFile":
        return source if isinstance(source, InputFile) else InputFile(source, encoding, delimiter)

    def again(self) -> "InputFile":
        """Opens the file again, skipping bad rows, which the main read reports. Not for a pipe."""
        other = InputFile(self.path, self.encoding, self.delimiter)
        other.bad_rows = BadRows("skip")
        return other

    def lines(self) -> Iterator[str]:
        return itertools.chain(self.head, self._lines)

    def table(self, columns: Columns = NO_FLAGS) -> Table:
        return self._read_table(columns).reach_into(columns.names())

    def _read_table(self, columns: Columns) -> Table:
        path, bad_rows = self.path, self.bad_rows
        if files.is_folder(path):
            return Table.of_objects(path, folders.read_rows(path, self.encoding, bad_rows), "file", bad_rows)
        if self.is_parquet:
            return Table.of_objects(path, parquet.read_rows(path), "row", bad_rows)
        if self.is_binary:
            return DelimitedTable(path, delimited.from_header(path, xlsx.read_records(path), columns), "row", bad_rows)
        table = parse_table(path, self.lines(), self.delimiter, columns, bad_rows)
        if table.may_have_more_columns and not files.is_special(path):  # in JSON, any row may bring a new field
            with contextlib.suppress(InputError):
                table.columns = _fields(parse_table(path, self.again().lines(), bad_rows=BadRows("skip")))
        return table


class InMemory(InputFile):
    """Python rows, or lines, that are read like a file."""

    def __init__(self, name: str, rows: Iterable[Mapping[Any, Any]] = (), lines: Iterable[str] = ()) -> None:
        self.path, self.suffix, self.bad_rows = name, "", BadRows()
        self.is_binary = self.is_table = True
        self.head, self.first, self.delimiter, self._lines = [], "", None, iter(lines)
        self.rows = [{str(field): _plain(value) for field, value in row.items()} for row in rows]

    def again(self) -> InputFile:
        return self

    def _read_table(self, columns: Columns) -> Table:
        rows = list(enumerate(self.rows, 1))
        return Table(self.path, _fields(rows), rows, "row", self.bad_rows)


Source = files.PathLike | InputFile


def is_statement(cell: str) -> bool:
    return bool(_STATEMENT.search(cell))


def _fields(rows: Iterable[Numbered]) -> list[str]:
    return list(dict.fromkeys(name for _, row in rows for name in row))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    return None if isinstance(value, float) and value != value else value


def is_binary(path: files.PathLike) -> bool:
    return _start(path).startswith((ZIP, PARQUET))


def _start(path: files.PathLike) -> bytes:
    if files.is_special(path):  # a look into a pipe would use it up
        return b""
    with files.open_bytes(path) as stream:
        return stream.read(8)


def suffix(path: str) -> str:
    stem, ending = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if ending in COMPRESSIONS else ending


def parse_table(
    path: str,
    lines: Iterator[str],
    delimiter: str | None = None,
    columns: Columns = NO_FLAGS,
    bad_rows: BadRows | None = None,
) -> Table:
    lines = (line.removeprefix("\ufeff") for line in lines)  # where two files were joined
    head, bad_rows = list(itertools.islice(lines, _HEAD_LINES)), bad_rows or BadRows()
    first, lines = next(filter(str.strip, head), ""), itertools.chain(head, lines)
    if suffix(path) not in JSON_SUFFIXES and not _JSON_START.match(first):
        records = delimited.read_records(path, lines, delimiter=delimiter, columns=columns)
        return DelimitedTable(path, records, "line", bad_rows, "" if delimiter else delimited.advice_on(head))
    is_array = first.lstrip().startswith("[") and not re.match(r'\s*\[\s*".*}\s*]\s*$', first)
    rows = (json_rows.from_array if is_array else json_rows.from_lines)(path, lines, bad_rows)
    return Table.of_objects(path, rows, "line", bad_rows)
