"""The base class of readers, the default reader, and `reader_for`."""

import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_tf import InputError, log
from bert_tf.data.datasets import inputs
from bert_tf.data.datasets.labels import is_missing, without_ignored
from bert_tf.data.datasets.targets import without_totals
from bert_tf.data.tables.cells import Row, id_field, text_fields
from bert_tf.data.tables.columns import NO_FLAGS, Columns
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import InMemory, InputFile, Source
from bert_tf.tasks.base import RowFormat, Task

_DEFAULTS = TableOptions()


class Reader:
    """Turns files and Python values into a task's rows. One reader reads all of a run's files, training file first."""

    can_ignore_labels = True
    labelled_fields: Sequence[tuple[str, ...]] = ()  # a dictionary with such keys needs no reading
    tuple_fields: Sequence[tuple[str, ...]] = ()  # a labelled tuple's fields, for each length

    def __init__(self, row_format: RowFormat, options: TableOptions = _DEFAULTS, labels: Sequence[str] = ()) -> None:
        self.row_format, self.options, self.labels = row_format, options, tuple(labels)

    # Labelled data.

    def read_file(self, source: Source, need_labels: bool = True) -> list[Row]:
        """Returns a file's rows. Without `need_labels`, they have labels only if every row has one."""
        return inputs.with_any_labels(self.read_rows, self.options.open(source, need_labels), need_labels)

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        raise NotImplementedError  # a subclass overrides this method, or `read_file`

    def is_ready_to_train(self, rows: list[Row]) -> bool:
        """Whether the task takes these dictionaries as they are. If not, they are read as a table."""
        return any(row.keys() >= set(fields) for row in rows for fields in self.labelled_fields)

    def task_settings(self) -> dict[str, Any]:
        """Returns what the task should store about how its training file was read."""
        return {}

    def follow(self, task: Task) -> None:
        """Reads later files as this trained task needs them."""

    # Data to predict for.

    def read_inputs(self, source: Source | list[str], input_format: str | None = None) -> Iterator[Row]:
        """Streams the rows of a file, or of a command's arguments, which count as lines."""
        if isinstance(source, list):
            return self.from_file(InMemory("The arguments", lines=source), NO_FLAGS, "lines")
        return self.from_file(self.options.open(source), self.options.columns, input_format)

    def from_file(self, source: InputFile, columns: Columns, input_format: str | None) -> Iterator[Row]:
        return inputs.read_inputs(source, self.row_format, columns, input_format)

    def is_ready_to_predict(self, row: Mapping[str, Any]) -> bool:
        """Whether a dictionary uses the task's field names, and not the training table's column names."""
        fields, columns = self.row_format.fields, self.row_format.columns
        return row.keys() >= set(fields) and not (columns and columns != fields and row.keys() >= set(columns))

    def as_row(self, item: Any, number: int) -> Row:
        where, fields, columns = f"Row {number}", self.row_format.fields, self.row_format.columns
        if isinstance(item, Mapping):
            if self.is_ready_to_predict(item) or not item.keys() >= set(columns):
                return dict(item)
            return dict(item) | {field: item[name] for field, name in zip(fields, columns, strict=False)}
        if isinstance(item, str):
            return self.from_string(item, where)
        if not isinstance(item, tuple | list) or not item:
            raise InputError(f"{where} is {item!r}. A row must be a string or a dictionary, or a tuple for a pair.")
        return self.from_tuple(item, where)

    def from_string(self, text: str, where: str) -> Row:
        if len(fields := self.row_format.fields) == 2 and text.strip() and inputs.PAIR_SEPARATOR not in text:
            raise InputError(f"{where} is one text, but this model takes {fields}. Give a list of such tuples.")
        return inputs.line_row(where, text, self.row_format)

    def from_tuple(self, items: Sequence[Any], where: str) -> Row:
        fields = inputs.PAIR[: len(items)] if self.row_format.may_pair else self.row_format.fields
        if len(items) != len(fields):
            raise InputError(f"{where} has {len(items)} items, but this model takes {' and '.join(fields)}.")
        return dict(zip(fields, items, strict=True))


class TableReader(Reader):
    """The default reader. It finds the columns that `row_format` names, and passes on each label as it was written."""

    def __init__(self, row_format: RowFormat, options: TableOptions = _DEFAULTS, labels: Sequence[str] = ()) -> None:
        super().__init__(row_format, options, labels)
        shapes = [row_format.fields, inputs.PAIR] if row_format.may_pair else [row_format.fields]
        self.tuple_fields = [(*fields, row_format.label_fields[0]) for fields in shapes]

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        columns, wanted = self.options.columns, self.row_format
        table = source.table(columns)
        chooser = table.chooser(columns)
        pair = chooser.find("text_pair") if columns.text_pair is None else columns.text_pair
        texts = inputs.named_columns(chooser, inputs.PAIR if pair and wanted.may_pair else wanted.fields, columns)
        field = wanted.label_fields[0]
        label = chooser.named(columns.label or field, "--label_column") if need_labels else None
        id_column = chooser.id()

        def parse(where: str, cells: Row) -> tuple[Row, Row]:
            if label and is_missing(cells.get(label)):
                raise InputError(f"{where}: {label!r} is missing. Label the row, or remove it.")
            return text_fields(cells, texts, where) | id_field(cells, id_column), {field: cells[label]} if label else {}

        parsed = without_totals(table, [(number, *parts) for number, parts in table.parsed(parse)])
        rows = [row | labelled for _, row, labelled in parsed]
        table.bad_rows.report(table.path, len(rows))
        if label:
            rows = without_ignored(table.path, rows, [row[field] for row in rows], self.options.ignore_labels)
        log.info(f"{table.path}: {len(rows):,} rows, {chooser.describe({**texts, field: label})}.")
        return rows

    def is_ready_to_train(self, rows: list[Row]) -> bool:
        unlabelled = (all(is_missing(row.get(field)) for field in self.row_format.label_fields) for row in rows)
        return all(row.keys() >= set(self.row_format.fields) for row in rows) and not any(unlabelled)


def reader_for(task: Task | type[Task], options: TableOptions = _DEFAULTS, labels: Sequence[str] = ()) -> Reader:
    """Returns the reader of a trained task, or of a task class for a new run. `labels` are the classes, if known."""
    reader_class: type[Reader] = pkgutil.resolve_name(task.reader_class)
    if options.ignore_labels and not reader_class.can_ignore_labels:
        raise InputError(f"ignore_labels leaves out rows by their one label, which {task.name} lacks. Drop it.")
    if isinstance(task, type):
        declared: Any = task.row_format  # a property needs an instance
        return reader_class(declared if isinstance(declared, RowFormat) else task().row_format, options, labels)
    reader = reader_class(task.row_format, options, labels)
    reader.follow(task)
    return reader
