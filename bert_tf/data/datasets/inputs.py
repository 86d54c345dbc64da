"""Streams the rows to predict for, from lines of text or a table."""

import contextlib
import csv
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence

from bert_tf import InputError, files, log
from bert_tf.data.tables import tables
from bert_tf.data.tables.cells import Row, id_field, text_cell
from bert_tf.data.tables.columns import LABEL_NAMES, PAIR_NAMES, TEXT_NAMES, Chooser, Columns, key
from bert_tf.progress import quiet
from bert_tf.tasks.base import RowFormat
from bert_tf.text.base import BaseTokenizer

PAIR_SEPARATOR = " ||| "
_SAMPLE_ROWS = 20
PAIR = ("text", "text_pair")


def read_inputs(path: tables.Source, wanted: RowFormat, columns: Columns, layout: str | None = None) -> Iterator[Row]:
    """Streams rows with the wanted fields, and `id` if the file has one. `layout` is "table" or "lines"."""
    source = tables.InputFile.of(path)
    if layout == "table" or (layout is None and is_table(source, columns)):
        columns = dataclasses.replace(columns, trained=wanted.columns)
        return _table_rows(source.table(columns), wanted.fields, columns, wanted.may_pair)
    lines = enumerate(source.lines(), 1)
    return (line_row(f"{source.path}, line {number}", line.removesuffix("\n"), wanted) for number, line in lines)


def must_be_table(source: tables.InputFile, columns: Columns) -> bool:
    return source.is_table or bool(columns.text or columns.text_pair) or _is_json(source.first)


def is_table(source: tables.InputFile, columns: Columns) -> bool:
    """Needs good evidence, since a table's first line is lost as its header."""
    first_line = source.first
    if must_be_table(source, columns) or _is_header(first_line.split("\t")):
        return True
    # Prose has a space after its commas, and a header has none.
    if re.search(r"[,;] ", first_line) or not _is_header(re.split("[,;]", first_line)):
        return False
    if source.suffix == ".txt":  # which usually holds lines, so the rows below must bear the header out
        records = csv.reader(filter(str.strip, source.head), delimiter="," if "," in first_line else ";")
        if len({len(cells) for cells in itertools.islice(records, _SAMPLE_ROWS)}) > 1:
            raise InputError(
                f"{source.path} starts with what looks like a header, {first_line.strip()!r:.60}, but not all the "
                "lines below have as many cells. If each line is a text, give --input_format=lines. If it is a table, "
                "give --input_format=table."
            )
    return True


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and any(key(cell) in (*TEXT_NAMES, *PAIR_NAMES) for cell in cells)


def _is_json(line: str) -> bool:
    try:
        return line.strip() == "[" or line.lstrip().startswith("[{") or isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return line.lstrip().startswith('{"')  # a broken row is better reported than classified


def line_row(where: str, text: str, wanted: RowFormat) -> Row:
    fields = PAIR if wanted.may_pair and PAIR_SEPARATOR in text else wanted.fields
    parts = [text] * len(fields) if len(fields) == 1 or not text.strip() else text.split(PAIR_SEPARATOR)
    if len(parts) != len(fields):
        raise InputError(
            f"{where}: this model takes two texts, but the line has {len(parts)}. Write "
            f"`{PAIR_SEPARATOR.join(fields)}`, or give a table with those columns and --input_format=table."
        )
    return dict(zip(fields, parts, strict=True))


def features_row(line: str, tokenizer: BaseTokenizer) -> Row:
    """Splits as the original extract_features.py does: at the last separator, dropping a pair with no tokens."""
    first, separator, second = line.strip().rpartition(PAIR_SEPARATOR)
    return {"text": first, "text_pair": second if tokenizer.ids(second) else None} if separator else {"text": second}


def filled_lines(source: tables.InputFile) -> Iterator[tuple[str, str]]:
    """Yields (location, line), for tasks that cannot answer a blank line. Only trailing lines may be blank."""
    blank = None
    for number, line in enumerate(source.lines(), 1):
        if not line.strip():
            blank = blank or number
        elif blank:
            raise InputError(f"{source.path}, line {blank}: the line is blank, so it has no answer. Remove it.")
        else:
            yield f"{source.path}, line {number}", line.removesuffix("\n")


def _table_rows(table: tables.Table, fields: Sequence[str], columns: Columns, may_pair: bool) -> Iterator[Row]:
    chooser = table.chooser(Columns(columns.text, columns.text_pair))
    if may_pair and Chooser(table.path, table.columns).texts(columns)[1]:
        fields = PAIR
    sources = _text_columns(chooser, fields, columns)
    id_column = chooser.id()
    log.info(f"{table.path}: {chooser.describe(sources)}.")
    for number, source in table:
        lacks_pair = may_pair and "text_pair" in sources and source.get(sources["text_pair"]) is None
        present = ["text"] if lacks_pair else fields
        where = table.where(number)
        yield {field: text_cell(source, sources[field], where) for field in present} | id_field(source, id_column)


def named_columns(chooser: Chooser, fields: Sequence[str], columns: Columns) -> dict[str, str]:
    """Returns each field's column: the one that its flag names, or else the one with the field's name."""
    refuse_pair(columns, fields)
    flags = [(columns.text, "--text_column"), (columns.text_pair, "--text_pair_column")] + [(None, "")] * len(fields)
    return {field: chooser.named(given or field, flag) for field, (given, flag) in zip(fields, flags, strict=False)}


def refuse_pair(columns: Columns, fields: Sequence[str]) -> None:
    if columns.text_pair and len(fields) == 1:
        raise InputError("--text_pair_column is given, but this model takes one text. Leave the flag out.")


def _text_columns(chooser: Chooser, fields: Sequence[str], columns: Columns) -> dict[str, str]:
    if not set(fields) <= set(PAIR):  # never by elimination: the column beside a question may be its answer
        return named_columns(chooser, fields, columns)
    refuse_pair(columns, fields)
    text, pair = chooser.texts(dataclasses.replace(columns, text_pair=columns.text_pair if len(fields) == 2 else ""))
    chooser.known(LABEL_NAMES)  # so that the label is not taken for a text
    found = {"text": text or chooser.only("text", "--text_column")}
    if len(fields) == 2:
        found["text_pair"] = pair or chooser.only("second text", "--text_pair_column")
    return found


def with_any_labels(
    read: Callable[[tables.InputFile, bool], list[Row]], source: tables.InputFile, need_labels: bool
) -> list[Row]:
    """Calls `read(source, need_labels)`. A test file is read again with labels, which are kept if every row has one."""
    rows, labelled = read(source, need_labels), []
    if not need_labels and not files.is_special(source.path):  # a pipe can be read only once
        with quiet(), contextlib.suppress(InputError):  # the first read has logged the columns
            labelled = read(source.again(), True)
    if 0 < len(labelled) < len(rows):
        log.info(f"Only {len(labelled):,} rows of {source.path} have a valid label, so it is not scored.")
    return labelled if len(labelled) == len(rows) else rows
