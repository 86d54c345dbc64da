"""Converts a labelled table to a classifier's rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from bert_tf import InputError, log
from bert_tf.data.datasets import label_studio, labels, targets
from bert_tf.data.tables.cells import Row, id_field, text_fields
from bert_tf.data.tables.columns import LABEL_NAMES, Columns, is_known
from bert_tf.data.tables.tables import DelimitedTable, Table


class Labelled(NamedTuple):
    rows: list[Row]
    problem: str
    columns: Columns  # as resolved, to read the dev and test files by


def from_table(
    table: Table,
    columns: Columns,
    problem: str | None,
    need_labels: bool,
    ignored: Collection[str] = (),
    names: Sequence[str] = (),
) -> Labelled:
    """Infers a missing `problem` from the labels. Without `need_labels`, keeps labels only if all are valid.

    Rows with an `ignored` label are left out. `names` are the classes or a regression's outputs, if they are known.
    """
    if label_studio.is_export(table):
        table, controls = label_studio.flattened(table, need_labels)
        columns = replace(columns, label=columns.label or (controls[0] if len(controls) == 1 else None))
    if problem == "regression" and names and not columns.label and set(names) <= set(table.reach_into(names).columns):
        columns = replace(columns, label=",".join(names))
    if need_labels and not (columns.text or columns.text_pair or columns.label):
        columns = table.columns_without_header() or columns
    chooser = table.chooser(columns)
    wanted = chooser.several(columns.label)
    has_labels = need_labels or all(map(chooser.find, wanted))
    label_columns = [chooser.named(name, "--label_column") for name in wanted] if has_labels else []
    text, pair = chooser.texts(columns)
    if not columns.label and (known := chooser.known(LABEL_NAMES)):
        label_columns = [known]
    chooser.known(["suggestedlabel"])  # of a filled-in to_label.csv, so that it is not taken for the text
    text = text or chooser.only("text", "--text_column")
    if not label_columns and need_labels:
        label_columns = [chooser.only("label", "--label_column")]
    id_column = chooser.id()

    def parse(where: str, source: Row) -> tuple[Row, Row]:
        row = text_fields(source, {"text": text, "text_pair": pair}, where) | id_field(source, id_column)
        return row, {name: source.get(name) for name in label_columns}

    parsed = [(number, row, cells) for number, (row, cells) in table.parsed(parse)]
    if need_labels:
        parsed = targets.without_totals(table, parsed)
    if need_labels and len(label_columns) == 1:
        label_cells = [cells[label_columns[0]] for *_, cells in parsed]
        parsed = labels.without_ignored(table.path, parsed, label_cells, ignored, names)
    chosen, rows = problem or "classification", [row for _, row, _ in parsed]
    if label_columns and parsed:
        try:
            chosen, rows = _with_labels(table, parsed, problem, names)
        except InputError:
            if need_labels:  # a test file may hold placeholders
                raise
    table.bad_rows.report(table.path, len(rows))
    if need_labels and chosen == "classification":
        found = [row["label"] for row in rows]
        if not names:
            (labels.log_unusual_classes if problem else labels.check_classes)(table.path, found)
        may_lack_header = isinstance(table, DelimitedTable) and not (is_known(text) or text.isdecimal())
        is_named = (columns.text or columns.label) and not columns.all_numbers()
        if may_lack_header and not is_named and label_columns[0] in found:
            raise InputError(
                f"{table.path}: {label_columns[0]!r} is both in the first row and a label, so that row could be a "
                "header or an example. If it is an example, put a header such as `text,label` above it. "
                f"If it is a header, give --label_column={label_columns[0]}."
            )

    roles = {"text": text, "pair": pair, "label": ",".join(label_columns) if "label" in rows[0] else None}
    described = ", ".join(f"{role} from {name!r}" for role, name in roles.items() if name)
    hint = "" if problem else " (--problem changes that)"
    log.info(f"{table.path}: {len(rows):,} rows, {described}; {chosen}{hint}{chooser.unused()}.")
    label = ",".join(map(chooser.as_flag, label_columns)) or None
    return Labelled(rows, chosen, Columns(chooser.as_flag(text), chooser.as_flag(pair or ""), label))


def _with_labels(
    table: Table, parsed: list[targets.Parsed], problem: str | None, names: Sequence[str]
) -> tuple[str, list[Row]]:
    """Returns the problem and the rows with a valid label."""
    cells: list[labels.LabelCell] = [(table.where(number), values) for number, _, values in parsed]
    column, *other_columns = parsed[0][2]
    if not other_columns:
        cells = [(where, values[column]) for where, values in cells]
    if several := cells if other_columns else targets.spread_out(cells, problem, names):
        cells, problem = several, problem or targets.decide_problem(several)
        convert = targets.converter(problem, cells)
    else:
        problem = problem or labels.decide_problem(cells, names, column)
        convert = labels.converter(problem, cells, names)
    rows = []
    for (number, row, _), cell in zip(parsed, cells, strict=True):
        with table.bad_rows.noted(number):
            rows.append(row | {"label": convert(*cell)})
    return problem, rows
