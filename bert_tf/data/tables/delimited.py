"""Lines of CSV or TSV to cells: which separator, whether quotes are quoting, and where the header is.

`csv.Sniffer` is no help with prose: it takes apostrophes for quotes and letters for separators.
"""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from bert_tf import InputError, log
from bert_tf.data.tables.columns import NO_FLAGS, TEXT_NAMES, Columns, is_header, is_known, key
from bert_tf.files import limits

Record = tuple[int, list[str]]  # the line it starts on, and its cells

SEPARATORS = "\t;,"  # on a tie, the one that is rarer in prose wins
_RARE_SEPARATORS = ("|||", "_!_", "::", *"@|~^¦§")
_SAMPLE_LINES = 100
_QUOTING_SAMPLE_ROWS = 20_000
_MAX_TITLE_ROWS = 10

csv.field_size_limit(limits.LINE)


def read_records(
    path: str, lines: Iterator[str], titles: bool = True, delimiter: str | None = None, columns: Columns = NO_FLAGS
) -> Iterator[Record]:
    """Returns the records from the header on. With `titles`, title lines above it are skipped."""
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    hint = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', head[0], re.IGNORECASE) if head else None
    if hint:
        head[0] = "\n"
    separator = delimiter or (hint[1] if hint else _separator(head))
    sample = _sample(head, separator)
    start, header = _skip_titles(path, sample if titles else sample[:1], "line", columns)

    lines = itertools.chain(head[start - 1 :], lines)
    if separator == "\t" or (delimiter and separator not in SEPARATORS):
        return _split_records(path, lines, start, len(header), separator)
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])  # typed as `text, label`
    return _quoted_records(path, lines, start, separator, spaced)


def advice_on(head: list[str]) -> str:
    lines = [line for line in head if line.strip()]
    if lines and all(line.startswith("__label__") for line in lines):
        return "That is fastText's format. Write a table instead: a header `text,label`, then a row for each example."
    for mark in _RARE_SEPARATORS:
        if len(lines) > 1 and mark in lines[0] and len({line.count(mark) for line in lines}) == 1:
            return f"Every line has {mark}. If that stands between the columns, give --delimiter='{mark}'."
    return ""


def from_header(path: str, records: Iterator[Record], columns: Columns) -> Iterator[Record]:
    head = list(itertools.islice(records, _SAMPLE_LINES))
    start, _ = _skip_titles(path, [record for record in head if filled(record[1])], "row", columns)
    return itertools.chain(head[start - 1 :], records)


def _skip_titles(path: str, sample: list[Record], unit: str, columns: Columns) -> Record:
    if not sample:
        raise InputError(
            f"{path} is empty, at least in its first {_SAMPLE_LINES} {unit}s. "
            "It should have a header and a row for each example."
        )
    top = (cells for _, cells in sample[:_MAX_TITLE_ROWS])
    has_no_header = bool(columns.all_numbers()) and not any(is_header(cells, columns) for cells in top)
    start, header = _header(sample, has_no_header)
    for number, cells in itertools.takewhile(lambda record: record[0] < start, sample):
        log.info("%s, %s %d: skipped as a title: %.60s", path, unit, number, " ".join(cells).strip())
    return start, header


def filled(cells: list[str]) -> int:
    """Returns a row's width without its trailing blank cells."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _sample(head: list[str], separator: str) -> list[Record]:
    """Parses the first rows leniently, and never fails."""
    if separator not in (",", ";"):  # a line at a time, since a lone quote would swallow the rest
        cut = (line.rstrip("\n").split(separator) for line in head)
        rows = [(number, ["" if cell == '""' else cell for cell in cells]) for number, cells in enumerate(cut, 1)]
    else:
        reader, rows, number = csv.reader(head, delimiter=separator), [], 1
        with contextlib.suppress(csv.Error):  # too long a cell, which the real reading reports
            for cells in reader:
                rows.append((number, cells))
                number = reader.line_num + 1
    return [(number, cells) for number, cells in rows if filled(cells)]


def _separator(head: list[str]) -> str:
    """Returns the separator that gives most rows one width. A single column gets a tab, to keep its commas."""
    if key(next(filter(str.strip, head), "").strip()) in TEXT_NAMES and not set(head[0]) & set(SEPARATORS):
        return "\t"

    def fit(separator: str) -> tuple[bool, int]:
        widths = [len(cells) for _, cells in _sample(head, separator)] or [0]
        count = max(Counter(width for width in widths if width > 1).values(), default=0)
        # Prose may have a comma on every line, but a tab in the first row is no accident.
        sure = widths[0] > 1 and (separator == "\t" or count == len(widths))
        return sure, len(head) if sure else count if widths[0] > 1 or 2 * count > len(widths) else 0

    return max(SEPARATORS, key=fit)


def _header(sample: list[Record], has_no_header: bool) -> Record:
    """Returns the first row that is not a title.

    A title is a lone cell, a narrow row above an empty row, or a comment or group headings above well-known
    names. With no header, a lone cell in a row of full width is a text that lacks its label.
    """
    ((width, _),) = Counter(len(cells) for _, cells in sample).most_common(1)
    for (number, cells), (next_number, next_cells) in itertools.pairwise(sample[: _MAX_TITLE_ROWS + 2]):
        lone = filled(cells) == 1 < width and key(cells[0]) not in TEXT_NAMES
        lone &= not has_no_header or len(cells) < width
        above_names = not any(map(is_known, cells)) and sum(map(is_known, next_cells)) > 1
        set_apart = next_number > number + 1 and (filled(cells) < filled(next_cells) or above_names)
        has_gaps = sum(not cell.strip() for cell in cells) > sum(not cell.strip() for cell in next_cells)
        is_comment = cells[0].startswith("#") and (above_names or next_cells[0].startswith("# "))
        if not (lone or set_apart or is_comment or (has_gaps and above_names)):
            return number, cells
    return sample[0]


def _quoted_records(path: str, lines: Iterable[str], start: int, separator: str, spaced: bool) -> Iterator[Record]:
    reader, number = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=spaced), start
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            fix = "Close its quote, or split it."
            raise limits.exceeded(limits.LINE, f"{path}, line {number}: a cell", fix) from error
        raise InputError(
            f"{path}, line {number}: a cell that starts with a quote does not end with one ({error}). "
            'Put the whole cell in quotes and double those inside it, as in "a ""good"" film".'
        ) from error


def _split_records(path: str, lines: Iterator[str], start: int, width: int, separator: str) -> Iterator[Record]:
    """Spreadsheets quote TSV, but GLUE and most scripts do not. The first quote triggers a check for which."""
    decided = len(separator) > 1  # spreadsheets use one character
    for number in itertools.count(start):
        if (line := next(lines, None)) is None:
            return
        if '"' in line and not decided:
            decided, (ahead, lines) = True, itertools.tee(itertools.chain([line], lines))
            quoted = _is_quoted(ahead, width, separator)
            del ahead  # or `tee` would keep every later line for it
            if quoted:
                yield from _quoted_records(path, lines, number, separator, spaced=False)
                return
            next(lines)
        yield number, line.rstrip("\n").split(separator) if line != "\n" else []


def _is_quoted(lines: Iterator[str], width: int, separator: str) -> bool:
    """Whether a spreadsheet could have written these lines."""
    lines, copies = itertools.tee(lines)
    reader, done = csv.reader(lines, delimiter=separator, strict=True), 0
    try:
        for cells in itertools.islice(reader, _QUOTING_SAMPLE_ROWS):
            source = list(itertools.islice(copies, reader.line_num - done))
            done = reader.line_num
            if any('"' in cell and '"' + cell.replace('"', '""') + '"' not in "".join(source) for cell in cells):
                return False
            rows_as_they_stand = width > 1 and all(line.count(separator) == width - 1 for line in source)
            if rows_as_they_stand and (len(source) > 1 or len(cells) != width):  # two lone quotes that pair up
                return False
    except csv.Error:
        return False
    return True
