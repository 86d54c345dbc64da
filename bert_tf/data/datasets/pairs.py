"""Reads the data that embeddings are trained and scored on. `tasks/retrieval/rows.py` describes the rows."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.datasets import beir, documents, inputs, labelled, labels, pair_columns
from bert_tf.data.datasets.pair_columns import PairColumns, truth_of
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.cells import Row, id_field, structured, text_fields
from bert_tf.data.tables.columns import LABEL_NAMES, Columns, is_id, key
from bert_tf.data.tables.tables import InputFile, Source, Table
from bert_tf.tasks.base import Task
from bert_tf.text.labels import label_key

_PASSAGE_FIELDS = ("text", "passagetext", "passage", "content", "contents", "body", "正文", "内容")  # of an object
_NO_PAIRS = "has no pairs. Add a row for each."


class PairReader(Reader):
    """Dictionaries are always read as a table, since negatives go by many names."""

    tuple_fields = (("text", "text_pair"), ("text", "text_pair", "negative"))
    _purpose = "train"  # of the next file, which picks one of a BEIR folder's splits
    _qrels_read: tuple[str, ...] = ()

    def follow(self, task: Task) -> None:
        self._purpose = "test"

    def read_file(self, source: Source, need_labels: bool = True) -> list[Row]:
        """A test file is read like the others, since it is only ever scored."""
        rows = self.read_rows(self.options.open(source, need_labels), need_labels)
        self._purpose = "dev" if self._purpose == "train" else self._purpose
        return rows

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        columns, ignored = self.options.columns, self.options.ignore_labels
        if qrels := beir.qrels_of(source.path, self._purpose if need_labels else "test"):
            if (path := files.real(qrels)) in self._qrels_read:
                raise InputError(
                    f"{qrels} would serve as two of the training, dev and test data, so a score on it would be too "
                    "high. Drop the dev file, and some training rows are held out instead."
                )
            self._qrels_read = (*self._qrels_read, path)
            return beir.read(qrels, self.options, source.bad_rows)
        if not _is_table(source, columns):
            self._refuse_ignored(source.path)
            return documents.from_lines(source)
        table = source.table(columns)
        columns = pair_columns.numbered_if_headerless(table, columns)
        if pair_columns.has_pairs(table, columns):
            return self._pairs(table, pair_columns.choose(source, table, columns, self.options.negative_column))
        if self.options.negative_column:
            raise InputError(f"{table.path} has no obvious match beside its negatives. Give --text_pair_column.")
        columns = dataclasses.replace(columns, text_pair="")
        if columns.label or (columns.label is None and any(key(name) in LABEL_NAMES for name in table.columns)):
            return labelled.from_table(table, columns, "classification", True, ignored).rows
        self._refuse_ignored(table.path)
        return documents.from_table(table, columns)

    def _refuse_ignored(self, path: str) -> None:
        if self.options.ignore_labels:
            raise InputError(f"{path} has no labels for --ignore_labels to go by. Drop it, or give --label_column.")

    def _pairs(self, table: Table, chosen: PairColumns) -> list[Row]:
        parsed = list(table.parsed(lambda where, cells: _rows_of(cells, chosen, where)))
        numbered = [(number, row) for number, rows in parsed for row in rows]
        if unmatched := sum(not rows for _, rows in parsed):
            log.warning(f"{table.path}: left out {unmatched:,} rows whose list of matches is empty.")
        if not chosen.label:
            self._refuse_ignored(table.path)
        elif numbered:
            cells = [row["label"] for _, row in numbered]
            numbered = labels.without_ignored(table.path, numbered, cells, self.options.ignore_labels)
            numbered = self._graded(table, numbered, chosen)
        table.bad_rows.report(table.path, len(rows := [row for _, row in numbered]), _NO_PAIRS)
        log.info(f"{table.path}: {len(rows):,} pairs, {chosen.description}.")
        return rows

    def _graded(self, table: Table, numbered: list[tuple[int, Row]], chosen: PairColumns) -> list[tuple[int, Row]]:
        """Turns the labels into numbers or, if they all say the same, drops them."""
        cells = [(table.where(number), row.pop("label")) for number, row in numbered]
        found = sorted({label_key(labels.cell_text(cell)) for _, cell in cells})
        numbers = [labels.number_in(text) if truth_of(text) is None else truth_of(text) for text in found]
        advice = "or, if all pairs do match, give an empty --label_column=."
        if len(found) == 1 or (len(set(numbers)) == 1 and None not in numbers):
            if numbers[0] is not None and numbers[0] <= 0 and not self.options.ignore_labels:
                raise InputError(f"{table.path} has only the label {found[0]!r}, so no pair matches. Add some {advice}")
            if self.options.label_column is None and not self.options.ignore_labels:
                pair_columns.check_nothing_is_graded(table.path, table, chosen)
            return numbered
        if 2 * numbers.count(None) >= len(numbers) + (len(numbers) > 2):
            raise InputError(
                f"{table.path} has pairs with the labels {found!r:.100} in {chosen.label!r}, but every pair would "
                "count as a match. Write the labels as numbers, higher for a better match, leave the others out with "
                f"--ignore_labels {advice}"
            )
        if any("negative" in row for _, row in numbered):
            raise InputError(
                f"{table.path} has both negatives and grades, in {chosen.label!r}. To train on the grades, give an "
                "empty --negative_column=. To train on the matches and their negatives, give an empty --label_column=."
            )
        grade, graded = _grader(cells), []
        for (number, row), cell in zip(numbered, cells, strict=True):
            with table.bad_rows.noted(number):
                graded.append(
                    (number, row | {"label": grade(*cell)} | ({"is_query": True} if chosen.has_queries else {}))
                )
        return graded


def _is_table(source: InputFile, columns: Columns) -> bool:
    """Other files are plain text. Tabs between texts mean a table, so that pairs are not run together."""
    first = source.first.strip()
    names = re.split("[,;]", first)
    is_header = len(names) > 1 and sum(map(pair_columns.is_header_name, names)) > (" " in first)
    has_tabs = 2 * sum("\t" in line.strip() for line in source.head) > sum(map(bool, map(str.strip, source.head)))
    return bool(columns.label) or is_header or has_tabs or inputs.is_table(source, columns)


def _rows_of(cells: Row, chosen: PairColumns, where: str) -> list[Row]:
    """Returns a row for each of the matches in a table's row."""
    first = text_fields(cells, {"text": chosen.text}, where)
    matches = [text for name in chosen.matches for text in _texts(cells, name, where)]
    is_list = any(isinstance(structured(cells.get(name)), list) for name in chosen.matches)
    if not any(map(str.strip, matches)) and (matches or not is_list):
        fault = "empty" if matches else "missing"
        raise InputError(f"{where}: {chosen.matches[0]!r} is {fault}. Give the row a text, or remove it.")
    negatives = [text for name in chosen.negatives for text in _texts(cells, name, where) if text.strip()]
    rest = ({"negative": negatives} if negatives else {}) | id_field(cells, chosen.id)
    if not chosen.label:
        return [first | {"text_pair": match} | rest for match in dict.fromkeys(matches) if match.strip()]
    grades = grades if isinstance(grades := structured(cells.get(chosen.label)), list) else [grades] * len(matches)
    if len(grades) != len(matches):
        raise InputError(f"{where} has {len(matches)} texts to pair, and {len(grades)} labels. Give each one label.")
    pairs = zip(matches, grades, strict=True)
    return [first | {"text_pair": match, "label": grade} | rest for match, grade in pairs if match.strip()]


def _texts(cells: Row, column: str, where: str) -> list[str]:
    """Returns a cell's texts. It may hold a text, a passage as an object, or a list of either."""
    if (cell := cells.get(column)) is None:
        return []
    items = value if isinstance(value := structured(cell), list) else [value]
    texts = [_passage(item) for item in items if item is not None]
    if None not in texts:
        if len(items) > 1 and not pair_columns.is_signed(column):
            _check_ungraded(items, column, where)
        return [text for text in texts if text is not None]
    if isinstance(cell, str) or type(cell) in (int, float):  # a text that only looks like a list, or a text of digits
        return [str(cell)]
    odd = next(item for item in items if item is not None and _passage(item) is None)
    fix = "Give a text, an object with a field 'text', or a list of either."
    if isinstance(odd, dict) and odd:
        fix = f"Name the field that has the text, as in {column}{'.0' * isinstance(cell, list)}.{next(iter(odd))}."
    raise InputError(f"{where}: {column!r} holds {odd!r:.60}, which is not text. {fix}")


def _passage(item: Any) -> str | None:
    if not isinstance(item, dict):
        return item if isinstance(item, str) else None
    fields = {key(str(name)): value for name, value in item.items() if isinstance(value, str)}
    return next((fields[name] for name in _PASSAGE_FIELDS if name in fields), None)


def _check_ungraded(passages: list[Any], column: str, where: str) -> None:
    """A list of search results may say inside each passage whether it matches."""
    fields = itertools.chain.from_iterable(item.items() for item in passages if isinstance(item, dict))
    if name := next((name for name, value in fields if isinstance(value, int | float) and not is_id(str(name))), None):
        raise InputError(
            f"{where}: the passages in {column!r} have a field {name!r}, which may say whether they match. List the "
            "matches as 'positives' and the others as 'negatives', or give each pair a row with a label."
        )


def _grader(cells: list[labels.LabelCell]) -> Callable[[str, Any], float]:
    number = labels.converter("regression", cells)

    def grade(where: str, cell: Any) -> float:
        if (truth := truth_of(text := labels.cell_text(cell))) is not None:
            return float(truth)
        if labels.number_in(text) is None and not labels.is_missing(text):
            raise InputError(f"{where}: the label {text!r:.40} is not a number. Mend it, or remove the row.")
        return float(number(where, cell))

    return grade
