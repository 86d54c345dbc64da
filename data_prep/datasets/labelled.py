"""A user's own labelled table, or any TFDS text data set, as rows for a classifier."""

import itertools
from dataclasses import dataclass
from typing import Any

from bert_tf import InputError, files, log
from data_prep.datasets import labels, tfds
from data_prep.tables.cells import Row, text_cell
from data_prep.tables.columns import LABEL_NAMES, Chooser, Columns
from data_prep.tables.tables import Table, read_table


@dataclass(frozen=True)
class Labelled:
    rows: list[Row]
    problem: str
    columns: Columns  # as resolved, to read the dev and test files by


def read_labelled(
    path: files.PathLike, columns: Columns, problem: str | None, encoding: str | None = None, need_labels: bool = True
) -> Labelled:
    """With no `problem`, the labels decide it. Unless labels are needed, rows have them only if all are sound."""
    return _read(read_table(path, encoding), columns, problem, need_labels)


def read_labelled_tfds(
    name: str, split: str, data_dir: str | None, columns: Columns, problem: str | None, need_labels: bool = True
) -> Labelled:
    examples = enumerate(tfds.read_split(name, split, data_dir), 1)
    return _read(Table.of_objects(f"{name} ({split})", examples, "example"), columns, problem, need_labels)


def _read(table: Table, columns: Columns, problem: str | None, need_labels: bool) -> Labelled:
    chooser = table.chooser(columns)
    label_columns = _named_labels(chooser, columns.label, need_labels)
    text, pair = chooser.texts(columns)
    if not columns.label and (known := chooser.known(LABEL_NAMES)):
        label_columns = [known]
    text = text or chooser.only("text", "--text_column")
    if not label_columns and need_labels:
        label_columns = [chooser.only("label", "--label_column")]
    id_column = chooser.id()

    rows, cells = [], []
    for number, source in table:
        where = table.where(number)
        row: Row = {"text": _text(source, text, where)}
        if pair:
            row["text_pair"] = _text(source, pair, where)
        if id_column in source:
            row["id"] = source[id_column]
        rows.append(row)
        cells.append((where, {name: source.get(name) for name in label_columns}))
    if not rows:
        raise InputError(f"{table.path} has a header but no rows. Add a row for each example.")

    chosen = problem or "classification"
    if label_columns:
        try:
            chosen, values = _labels(cells, problem)
            rows = [row | {"label": value} for row, value in zip(rows, values, strict=True)]
        except InputError:
            if need_labels:  # a test file may hold placeholders
                raise
    if need_labels and chosen != "regression":
        found = [row["label"] for row in rows]
        every = found if chosen == "classification" else itertools.chain.from_iterable(found)
        labels.check_classes(table.path, every, len(rows), problem is not None or chosen == "multi_label")
        if label_columns[0] in found and not columns.all_numbers():
            log.warning(
                "%s: %r is both a column's name and a label. If the file has no header, give the columns by number.",
                table.path,
                label_columns[0],
            )

    roles = {"text": text, "pair": pair, "label": ",".join(label_columns) if "label" in rows[0] else None}
    described = ", ".join(f"{role} from {name!r}" for role, name in roles.items() if name)
    hint = "" if problem else " (--problem changes that)"
    log.info("%s: %s rows, %s; %s%s.", table.path, f"{len(rows):,}", described, chosen, hint)
    label = ",".join(map(chooser.as_flag, label_columns)) or None
    return Labelled(rows, chosen, Columns(chooser.as_flag(text), chooser.as_flag(pair or ""), label))


def _named_labels(chooser: Chooser, wanted: str | None, need_labels: bool) -> list[str]:
    names = chooser.several(wanted)
    if not need_labels and not all(map(chooser.find, names)):
        return []
    return [chooser.named(name, "--label_column") for name in names]


def _text(row: Row, column: str, where: str) -> str:
    if not (text := text_cell(row, column, where)).strip():
        raise InputError(f"{where}: {column!r} is empty. Give the row a text, or remove it.")
    return text


def _labels(rows: list[tuple[str, Row]], problem: str | None) -> tuple[str, list[Any]]:
    """The problem, and a label for each row of label cells."""
    if len(rows[0][1]) > 1:
        if problem not in (None, "multi_label"):
            raise InputError(f"--label_column names several columns, but --problem={problem} takes one.")
        return "multi_label", [labels.from_indicators(where, cells) for where, cells in rows]
    cells = [(where, value) for where, row in rows for value in row.values()]
    problem = problem or labels.decide_problem(cells)
    if problem == "regression":
        return problem, labels.numbers(cells)
    return problem, labels.class_lists(cells) if problem == "multi_label" else labels.classes(cells)
