"""The one way to open a table (CSV, TSV, JSON Lines or a JSON array), and to write one for people."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf import files
from bert_tf.errors import InputError
from bert_tf.progress import log
from data_prep.datasets.columns import Chooser, Columns, is_header, is_known
from data_prep.datasets.delimited import Record, filled, read_records

Row = dict[str, Any]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|\]?\s*$))')
_JSON_SAMPLE_ROWS = 100
_OTHER_FORMATS = {b"PK\x03\x04": "an xlsx workbook or a zip archive", b"\xd0\xcf\x11\xe0": "xls", b"PAR1": "Parquet"}


class Table:
    """Column names, and a stream of (line number, row) that can be read once."""

    def __init__(self, path: str, columns: list[str], rows: Iterable[tuple[int, Row]]) -> None:
        self.path, self.columns, self._rows = path, columns, rows

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        return iter(self._rows)

    def where(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def chooser(self, columns: Columns) -> Chooser:
        return Chooser(self.path, self.columns, header_is_certain=True)


class DelimitedTable(Table):
    """A CSV or TSV file. `records` has the cells of its rows, whatever their number."""

    def __init__(self, path: str, records: Iterator[Record]) -> None:
        self._first, self.records = next(records), records
        header = [cell.strip() for cell in self._first[1][: filled(self._first[1])]]
        names = [
            name if name and header.count(name) == 1 else f"{name} (column {number})".strip()
            for number, name in enumerate(header, 1)
        ]
        super().__init__(path, names, self._checked_rows())

    def has_no_header(self) -> None:
        """Makes the first row data, and names the columns by number."""
        self.records = itertools.chain([self._first], self.records)
        self.columns = [str(number) for number in range(1, len(self.columns) + 1)]

    def chooser(self, columns: Columns) -> Chooser:
        """Columns given by number mean that there is no header, unless the first row clearly is one."""
        if columns.all_numbers() and not is_header(self.columns, columns):
            log.info("%s: no header, so line %d is the first row.", self.path, self._first[0])
            self.has_no_header()
        return Chooser(self.path, self.columns, header_is_certain=False)

    def _checked_rows(self) -> Iterator[tuple[int, Row]]:
        width = len(self.columns)
        for number, cells in self.records:
            if not filled(cells) <= width <= len(cells):
                fix = "Add the missing cells, and quote a text that holds a line break."
                if len(cells) > width:
                    fix = "Put quotes round a text that holds the separator, or name the extra column."
                fault = f"this row has {len(cells)} cells, but line {self._first[0]} has {width}"
                raise InputError(f"{self.where(number)}: {fault}. {fix}")
            if cells == self._first[1] and width > 1 and any(map(is_known, self.columns)):  # files were joined
                log.info("%s: skipped a repeat of the header.", self.where(number))
                continue
            yield number, dict(zip(self.columns, cells, strict=False))


def read_table(path: files.PathLike, encoding: str | None = None) -> Table:
    return parse_table(os.fspath(path), text_lines(path, encoding))


def text_lines(path: files.PathLike, encoding: str | None) -> Iterator[str]:
    """A file's lines, with a better error than "not UTF-8" for the binary formats that tables come in."""
    if not files.is_special(path):  # a look into a pipe would use it up
        with files.open_bytes(path) as stream:
            if kind := _OTHER_FORMATS.get(stream.read(4)):
                raise InputError(f"{path} is {kind}, which cannot be read. Save the table as CSV in UTF-8.")
    return files.read_lines(path, encoding)


def suffix(path: str) -> str:
    """The file name's ending, before that of any compression."""
    return os.path.splitext(re.sub(r"\.(gz|bz2|xz)$", "", path.lower()))[1]


def peek(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is not blank, and all the lines."""
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    return head[-1] if head else "", itertools.chain(head, lines)


def parse_table(path: str, lines: Iterator[str]) -> Table:
    first, lines = peek(lines)
    if suffix(path) not in JSON_SUFFIXES and not _JSON_START.match(first):
        return DelimitedTable(path, read_records(path, lines))
    rows = _json_array(path, "".join(lines)) if first.lstrip().startswith("[") else _json_lines(path, lines)
    head = list(itertools.islice(rows, _JSON_SAMPLE_ROWS))
    if not head:
        raise InputError(f"{path} is empty. It should have an object for each example.")
    return Table(path, list(dict.fromkeys(name for _, row in head for name in row)), itertools.chain(head, rows))


def _json_lines(path: str, lines: Iterator[str]) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, _object(path, number, _parse_json(path, number, line.rstrip()))


def _json_array(path: str, text: str) -> Iterator[tuple[int, Row]]:
    count = len(_parse_json(path, 1, text))
    # The array is sound. A second walk through it finds the line of each item.
    decoder, gap = json.JSONDecoder(), re.compile(r"[^\s,]")
    number, counted, end = 1, 0, text.index("[") + 1
    for _ in range(count):
        start = next(gap.finditer(text, end)).start()
        item, end = decoder.raw_decode(text, start)
        number, counted = number + text.count("\n", counted, start), start
        yield number, _object(path, number, item)


def _parse_json(path: str, first_line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        number, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(
            f"{path}, line {number}: not valid JSON ({cause}). Write one whole object a line, or one array of objects."
        ) from error


def _object(path: str, number: int, item: Any) -> Row:
    if not isinstance(item, dict):
        raise InputError(
            f'{path}, line {number}: a row should be an object, as in {{"text": "..."}}, not {item!r:.40}.'
        )
    return item


def text_cell(row: Row, column: str, where: str) -> str:
    """A cell as text. JSON can hold a number where a text is all digits."""
    value = row.get(column)
    if isinstance(value, str) or (type(value) in (int, float) and value == value):  # NaN is pandas's empty cell
        return str(value)
    fault = f"is {value!r:.40}, not text" if column in row else "is missing"
    raise InputError(f"{where}: {column!r} {fault}. Give the row a text, or remove it.")
