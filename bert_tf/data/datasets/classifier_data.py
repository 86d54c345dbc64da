"""Reads a classifier's data from GLUE's folders, a user's tables or TFDS."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.datasets import glue, labelled, relations, tfds
from bert_tf.data.datasets.inputs import with_any_labels
from bert_tf.data.datasets.labels import is_multi_hot
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.columns import NO_FLAGS, Columns
from bert_tf.data.tables.options import TableOptions
from bert_tf.data.tables.tables import COMPRESSIONS, SUFFIXES, InMemory, InputFile, Source, Table
from bert_tf.tasks.base import Task
from bert_tf.tasks.classification.classes import sort_labels
from bert_tf.tasks.examples import Row
from bert_tf.text.labels import class_names

KINDS = ("train", "dev", "test")
PROBLEMS = ("classification", "regression", "multi_label", "relation")  # tasks' names
_TFDS_SPLITS = {"train": ("train",), "dev": ("validation", "dev"), "test": ("test",)}


@dataclasses.dataclass
class ClassifierData:
    """The fields are `classify`'s flags. Reading a table sets `columns`, `problem` and `labels` for the next."""

    paths: dict[str, str | None] = dataclasses.field(default_factory=lambda: dict.fromkeys(KINDS))
    glue_task: glue.GlueTask | None = None
    data_dir: str | None = None
    tfds_name: str | None = None
    tfds_data_dir: str | None = None
    columns: Columns = NO_FLAGS
    problem: str | None = None
    encoding: str | None = None
    options: TableOptions = dataclasses.field(default_factory=TableOptions)
    labels: tuple[str, ...] = ()  # from the user, the model or else the training table

    def __post_init__(self) -> None:
        if self.problem == "relation" and (self.glue_task or self.tfds_name):
            raise InputError("--problem=relation reads files of marked entities. Drop --task_name and --tfds_name.")
        if self.glue_task:
            problem = "classification" if self.glue_task.labels else "regression"
            has_flags = self.columns != NO_FLAGS or self.options != TableOptions(encoding=self.options.encoding)
            if has_flags or self.problem not in (None, problem):
                raise InputError(
                    f"{self.glue_task.name} is {problem}, with fixed columns. Drop --problem and the flags for "
                    "tables, or give its files as tables of your own, without --task_name or --tfds_name."
                )
            self.problem = problem
        if self.data_dir and not files.is_folder(self.data_dir):
            raise InputError(f"--data_dir: {self.data_dir} is not a folder. Check the path.")
        if self.data_dir and not self.glue_task and not self.tfds_name:  # a user's train.tsv, dev.csv...
            self.paths = {kind: self.paths[kind] or _file_of(self.data_dir, kind) for kind in KINDS}
            if not any(self.paths.values()) and any("/" in name for name in files.names_in(self.data_dir)):
                self.paths["train"] = self.data_dir  # a folder for each class

    def has(self, kind: str) -> bool:
        if self.glue_task and not self.paths[kind]:
            name, splits = self.tfds_name, self.glue_task.splits(kind)
            if name:
                return any(split.tfds_split in tfds.split_names(name, self.tfds_data_dir) for split in splits)
            return any(self.data_dir and split.path(self.data_dir) for split in splits)
        return bool(self._readers(kind))

    def read(self, kind: str) -> dict[str, list[Row]]:
        """Returns the rows of each "train", "dev" or "test" set, by its results' suffix. Only MNLI has two."""
        if not (readers := self._readers(kind)):
            raise InputError(
                f"There is no {kind} data. Give --{kind}_file, --task_name and --data_dir, or --tfds_name."
            )
        return {suffix: read() for suffix, read in readers.items()}

    def _readers(self, kind: str) -> dict[str, Callable[[], list[Row]]]:
        path, splits = self.paths[kind], self.glue_task.splits(kind) if self.glue_task else []
        name, folder = self.tfds_name, self.tfds_data_dir
        if path and splits:
            return {"": partial(splits[0].read_file, path, self.encoding)}
        if path:
            return {"": partial(self.read_file, path, kind != "test")}
        if self.glue_task and name:
            return {split.suffix: partial(split.read_tfds, name, folder) for split in splits}
        if self.glue_task and self.data_dir:
            return {split.suffix: partial(split.read, self.data_dir, self.encoding) for split in splits}
        if name and (found := [split for split in tfds.split_names(name, folder) if split in _TFDS_SPLITS[kind]]):
            return {"": partial(self._read_tfds, name, found[0], kind != "test")}
        return {}

    def read_file(self, source: Source, need_labels: bool) -> list[Row]:
        opened = self.options.open(source, need_labels)
        if not (self.problem or self.columns.text_pair) and relations.holds_relations(opened):
            log.info(
                f"{opened.path} marks two entities in each text, so the problem is relation (--problem changes that)."
            )
            self.problem = "relation"
        if self.problem == "relation":
            return with_any_labels(self._read_relations, opened, need_labels)
        return self._read_table(opened.table(self.columns), need_labels)

    def _read_relations(self, source: Source, need_labels: bool) -> list[Row]:
        rows = relations.read_relations(source, self.columns, need_labels, self.options.ignore_labels, self.labels)
        self._note_classes(rows, need_labels)
        return rows

    def _read_tfds(self, name: str, split: str, need_labels: bool) -> list[Row]:
        examples = enumerate(tfds.read_split(name, split, self.tfds_data_dir), 1)
        table = Table.of_objects(f"{name} ({split})", examples, "example", self.options.bad_rows(need_labels))
        return self._read_table(table, need_labels)

    def _read_table(self, table: Table, need_labels: bool) -> list[Row]:
        ignored = self.options.ignore_labels
        read = labelled.from_table(table, self.columns, self.problem, need_labels, ignored, self.labels)
        self.columns, self.problem = read.columns, self.problem or read.problem
        self._note_classes(read.rows, need_labels)
        return read.rows

    def _note_classes(self, rows: list[Row], need_labels: bool) -> None:
        if need_labels and not self.labels and self.problem != "regression":
            lists = (row["label"] if self.problem == "multi_label" else [row["label"]] for row in rows)
            counts = Counter(name for names in lists for name in names)
            self.labels = tuple(sort_labels(set(class_names(counts).values())))

    def task_settings(self) -> dict[str, Any]:
        """Returns the training table's text columns, for `predict`. Relations store none."""
        named = () if self.glue_task or self.problem == "relation" else (self.columns.text, self.columns.text_pair)
        columns = tuple(name for name in named if name and not name.isdecimal())
        return {"columns": columns} if columns else {}

    def follow(self, task: Task) -> None:
        wanted, self.problem = task.row_format, task.name
        self.labels = tuple(task.settings().get("labels") or task.settings().get("target_names", ()))
        if (none := task.settings().get("none_label")) and none not in self.labels:
            self.labels += (none,)
        takes_pair = "text_pair" in wanted.fields or wanted.may_pair
        pair = self.columns.text_pair if takes_pair else self.columns.text_pair or ""
        self.columns = dataclasses.replace(self.columns, text_pair=pair, trained=wanted.columns)


class ClassificationReader(Reader):
    problem = "classification"
    labelled_fields = tuple(("text", label) for label in ("label", "labels", "value", "values"))
    tuple_fields = (("text", "label"), ("text", "text_pair", "label"))

    @cached_property
    def data(self) -> ClassifierData:
        options = self.options
        return ClassifierData(columns=options.columns, problem=self.problem, options=options, labels=self.labels)

    def read_file(self, source: Source, need_labels: bool = True) -> list[Row]:
        return self.data.read_file(source, need_labels)

    def task_settings(self) -> dict[str, Any]:
        return self.data.task_settings()

    def follow(self, task: Task) -> None:
        self.data.follow(task)
        self.data.problem = self.problem  # a subclass of the task may have another name


class RegressionReader(ClassificationReader):
    problem = "regression"


class MultiLabelReader(ClassificationReader):
    problem = "multi_label"

    def is_ready_to_train(self, rows: list[Row]) -> bool:
        """The task takes only lists of names, so joined strings and multi-hot vectors are read as a table's are."""
        cells = [row.get("label", row.get("labels")) for row in InMemory("", rows).rows]
        lists = [cell for cell in cells if isinstance(cell, list)]
        is_encoded = is_multi_hot(lists) or any(isinstance(cell, str) for cell in cells)
        return super().is_ready_to_train(rows) and not is_encoded


class RelationReader(ClassificationReader):
    problem = "relation"

    def from_file(self, source: InputFile, columns: Columns, input_format: str | None) -> Iterator[Row]:
        return relations.read_inputs(source, columns, input_format)


def _file_of(folder: str, kind: str) -> str | None:
    wanted = {kind, *(kind + suffix + ending for suffix in SUFFIXES for ending in ("", *COMPRESSIONS))}
    names = [name for name in files.list_folder(folder) if name.lower() in wanted]
    found = [name for name in names if "." in name] or [n for n in names if files.is_folder(files.join(folder, n))]
    if len(found) > 1:
        raise InputError(f"{folder} holds {' and '.join(found)}. Name one with --{kind}_file.")
    return files.join(folder, found[0]) if found else None
