"""The GLUE tasks, their diagnostic set and XNLI, from their folders or from TFDS."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.datasets import labels, tfds
from bert_tf.data.tables.cells import Row, text_cell
from bert_tf.data.tables.columns import find_column, key
from bert_tf.data.tables.delimited import Record
from bert_tf.data.tables.tables import COMPRESSIONS, DelimitedTable, InputFile, Table
from bert_tf.text.labels import find_label

_BINARY = ("0", "1")
_NLI = ("contradiction", "entailment", "neutral")
_ENTAILMENT = ("entailment", "not_entailment")
_SENTENCES = ("sentence1", "sentence2")
_PREMISES = ("premise", "hypothesis")
_TFDS_SPLITS = {"train": "train", "dev": "validation", "test": "test"}


@dataclass(frozen=True)
class GlueTask:
    name: str
    labels: tuple[str, ...]
    main_metric: str
    text_columns: tuple[str, ...]
    label_column: str = "label"
    tfds_texts: tuple[str, ...] = ()  # where TFDS's names differ from the files'
    tfds_labels: tuple[str, ...] = ()  # TFDS's names for `labels`, in order
    language: str = ""

    def splits(self, kind: str) -> list["Split"]:
        stored, submission = _TFDS_SPLITS[kind], f"{self.name}.tsv"
        if self.name == "AX":
            names = ("diagnostic.tsv", "AX.tsv", "test.tsv")
            return [Split(self, kind, names, stored, submission)] if kind == "test" else []
        if self.name == "MNLI" and kind != "train":
            return [
                Split(self, kind, (f"{kind}_matched.tsv",), f"{stored}_matched", "MNLI-m.tsv"),
                Split(self, kind, (f"{kind}_mismatched.tsv",), f"{stored}_mismatched", "MNLI-mm.tsv", "_mismatched"),
            ]
        name = f"{kind}.tsv"
        if self.name == "XNLI":
            name = f"multinli/multinli.train.{self.language}.tsv" if kind == "train" else f"xnli.{name}"
        return [Split(self, kind, (name,), stored, submission)]


@dataclass(frozen=True)
class Split:
    task: GlueTask
    kind: str
    file_names: tuple[str, ...]
    tfds_split: str
    submission_name: str
    suffix: str = ""

    def path(self, data_dir: files.PathLike) -> str | None:
        """Finds the split's file in the task's folder, or in the folder of all tasks."""
        keys = (key(self.task.name), "diagnostic" if self.task.name == "AX" else None)
        folders = [files.join(data_dir, name) for name in files.list_folder(data_dir) if key(name) in keys]
        names = [name + ending for ending in ("", *COMPRESSIONS) for name in self.file_names]
        paths = (files.join(folder, name) for folder in (*folders, data_dir) for name in names)
        return next(filter(files.exists, paths), None)

    def read(self, data_dir: files.PathLike, encoding: str | None = None) -> list[Row]:
        if (path := self.path(data_dir)) is None:
            raise InputError(f"{data_dir} has no {self.file_names[0]}. Give {self.task.name}'s folder as --data_dir.")
        return self.read_file(path, encoding)

    def read_file(self, path: files.PathLike, encoding: str | None = None) -> list[Row]:
        table = InputFile(path, encoding).table()
        texts, label, index, language = self._columns(table)
        if self.task.name == "QQP" and isinstance(table, DelimitedTable):
            table.records = _rejoined(table.path, table.records, len(table.columns))
        rows: list[Row] = []
        cells: list[labels.LabelCell] = []
        undecided = 0
        for number, source in table:
            if language and str(source.get(language)).strip() != self.task.language:
                continue
            if label and self.task.labels == _NLI and str(source.get(label)).strip() == "-":
                undecided += 1
                continue
            where = table.where(number)
            row_id = _index(source.get(index), where) if index else len(rows)
            rows.append(_row([text_cell(source, name, where) for name in texts], row_id))
            if label:
                cells.append((where, source.get(label)))
        if undecided:
            log.info("%s: skipped %d rows with the label '-', on which the annotators disagreed.", path, undecided)
        return self._labelled(table.path, rows, cells)

    def read_tfds(self, tfds_name: str, data_dir: str | None) -> list[Row]:
        task, source = self.task, f"{tfds_name} ({self.tfds_split})"
        if task.name == "XNLI" and self.kind == "train":
            raise InputError("TFDS's xnli has no training set. Give --task_name=XNLI, and its folder as --data_dir.")
        examples = list(tfds.read_split(tfds_name, self.tfds_split, data_dir))
        if task.name == "XNLI":
            examples = list(_in_language(examples, task.language))
        names = task.tfds_texts or task.text_columns
        if examples and not {*names, "idx", "label"} <= examples[0].keys():
            raise InputError(f"{source} does not have {task.name}'s features, {', '.join(names)}. Check --task_name.")
        examples.sort(key=lambda example: example["idx"])  # TFDS shuffles as it builds
        rows = [_row([example[name] for name in names], example["idx"]) for example in examples]
        cells = [(f"{source}, idx {one['idx']}", one["label"]) for one in examples]
        return self._labelled(source, rows, cells)

    def _columns(self, table: Table) -> tuple[Sequence[str], str | None, str | None, str | None]:
        """Returns the columns of the texts, the label, the submission index and the language."""
        task, find = self.task, partial(find_column, table.columns)
        for names in filter(None, (task.text_columns, task.tfds_texts)):
            if len(texts := list(filter(None, map(find, names)))) == len(names):
                label = find(task.label_column) or find("label")
                if label or self.kind == "test":
                    index = (find("index") or find("idx") or find("id")) if self.kind == "test" else None
                    return texts, label, index, find("language") if task.language else None
        width = len(table.columns)
        if task.name == "CoLA" and isinstance(table, DelimitedTable) and width == 4:
            table.has_no_header()
            return ["4"], "2", None, None
        if task.name == "XNLI" and self.kind == "train" and width == 3:
            return table.columns[:2], table.columns[2], None, None
        if task.name == "XNLI" and self.kind != "train" and width >= 8:
            return table.columns[6:8], table.columns[1], None, table.columns[0]
        wanted = (*task.text_columns, task.label_column) if self.kind != "test" else task.text_columns
        raise InputError(
            f"{table.path} should have {task.name}'s columns {', '.join(wanted)}, but its first row is "
            f"{table.columns!r:.200}. Check --task_name, or leave it out to read a table of your own."
        )

    def _labelled(self, source: str, rows: list[Row], cells: list[labels.LabelCell]) -> list[Row]:
        task = self.task
        if not rows:
            raise InputError(f"{source} has no rows{task.language and f' in the language {task.language!r}'}.")
        if self.kind == "test" and all(value in (None, "", -1, "-1") for _, value in cells):  # withheld
            return rows
        values = labels.classes(cells) if task.labels else starmap(labels.converter("regression", cells), cells)
        # XNLI's training set says "contradictory". TFDS and Hugging Face name the numbered labels.
        renamed = {"contradictory": "contradiction"} | dict(zip(task.tfds_labels, task.labels, strict=False))
        for row, (where, _), value in zip(rows, cells, values, strict=True):
            row["label"] = find_label(renamed.get(value, value), task.labels) if task.labels else value
            if task.labels and row["label"] not in task.labels:
                raise InputError(
                    f"{where}: {task.name} has the labels {', '.join(task.labels)}, not {value!r:.40}. "
                    "Mend the row, or leave out --task_name to read a table of your own."
                )
        return rows


TASKS = (
    GlueTask("CoLA", _BINARY, "matthews", ("sentence",), tfds_labels=("unacceptable", "acceptable")),
    GlueTask("SST-2", _BINARY, "accuracy", ("sentence",), tfds_labels=("negative", "positive")),
    GlueTask(
        "MRPC", _BINARY, "f1", ("#1 String", "#2 String"), "Quality", _SENTENCES, ("not_equivalent", "equivalent")
    ),
    GlueTask("STS-B", (), "pearson", _SENTENCES, "score"),
    GlueTask("QQP", _BINARY, "f1", ("question1", "question2"), "is_duplicate", (), ("not_duplicate", "duplicate")),
    GlueTask("MNLI", _NLI, "accuracy", _SENTENCES, "gold_label", _PREMISES),
    GlueTask("QNLI", _ENTAILMENT, "accuracy", ("question", "sentence")),
    GlueTask("RTE", _ENTAILMENT, "accuracy", _SENTENCES),
    GlueTask("WNLI", _BINARY, "accuracy", _SENTENCES, tfds_labels=("not_entailment", "entailment")),
    GlueTask("AX", _NLI, "matthews", _SENTENCES, tfds_texts=_PREMISES),
    GlueTask("XNLI", _NLI, "accuracy", _SENTENCES, "gold_label", _PREMISES),
)


def find_task(name: str, language: str = "zh") -> GlueTask:
    """Only XNLI uses `language`."""
    for task in TASKS:
        if key(task.name) == key(name):
            return replace(task, language=language) if task.name == "XNLI" else task
    raise InputError(
        f"--task_name={name} is unknown. Choose from {', '.join(task.name for task in TASKS)}, "
        "or leave it out and give a table of your own as --train_file."
    )


def task_of_tfds(name: str, language: str = "zh") -> GlueTask | None:
    found = re.fullmatch(r"(?:glue/(\w+)|(xnli)(?:/plain_text)?)(?::.*)?", name)
    wanted = found and (found[1] or found[2])
    return find_task(wanted, language) if wanted and any(key(task.name) == wanted for task in TASKS) else None


def write_submission(path: files.PathLike, rows: Sequence[Row], predictions: Sequence[str | float]) -> None:
    lines = ["index\tprediction\n"]
    for position, (row, value) in enumerate(zip(rows, predictions, strict=True)):
        shown = value if isinstance(value, str) else f"{min(max(value, 0), 5):.3f}"
        lines.append(f"{row.get('id', position)}\t{shown}\n")
    files.write_text(path, "".join(lines))


def _row(texts: Sequence[str], index: int) -> Row:
    return {**dict(zip(("text", "text_pair"), texts, strict=False)), "id": index}


def _index(value: Any, where: str) -> int:
    if not (found := re.fullmatch(r"\s*(\d+)(\.0+)?\s*", str(value))):
        raise InputError(f"{where}: the index {value!r:.40} is not a whole number. Number the rows from 0.")
    return int(found[1])


def _in_language(examples: list[Row], language: str) -> Iterator[Row]:
    """TFDS's XNLI has all languages in one example, and no index."""
    for index, example in enumerate(examples):
        hypotheses = dict(zip(example["hypothesis"]["language"], example["hypothesis"]["translation"], strict=True))
        if language in hypotheses:
            yield example | {"premise": example["premise"][language], "hypothesis": hypotheses[language], "idx": index}


def _rejoined(path: str, records: Iterator[Record], width: int) -> Iterator[Record]:
    """One release of QQP has line breaks inside questions. Joins the pieces of a row, and skips what fits nowhere."""
    skipped: list[int] = []
    numbers: list[int] = []  # the lines of the unfinished row
    start: list[str] = []
    for number, cells in records:
        begins_row = len(cells) > 1 and cells[0].isdecimal() and len(start) + len(cells) - 1 != width
        if start and (begins_row or len(cells) >= width):
            skipped, numbers, start = skipped + numbers, [], []
        numbers.append(number)
        start = [*start[:-1], f"{start[-1]} {cells[0]}", *cells[1:]] if start else cells
        if len(start) > width or not start[0].isdecimal():  # every row begins with its id
            skipped, numbers, start = skipped + numbers, [], []
        elif len(start) == width:
            yield numbers[0], start
            numbers, start = [], []
    if skipped := skipped + numbers:
        shown = ", ".join(map(str, skipped[:20])) + (", ..." if len(skipped) > 20 else "")
        log.warning("%s: skipped %d broken lines: %s.", path, len(skipped), shown)
