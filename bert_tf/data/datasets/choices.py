"""Questions with choices, from SWAG's CSV or any other table."""

import itertools
import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_tf import InputError, log
from bert_tf.data.datasets import labels
from bert_tf.data.datasets.inputs import PAIR_SEPARATOR, filled_lines, must_be_table
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.cells import Row, id_field, structured, text_cell
from bert_tf.data.tables.columns import Columns, find_column, key
from bert_tf.data.tables.tables import InputFile, Table

# Names as `key` spells them, the likeliest first.
_CONTEXT_NAMES = ("context", "sent1", "ctx", "passage", "article", "premise", "text", "sentence", "文章", "文本")
_STEM_NAMES = ("sent2", "question", "prompt", "goal", "问题", "题目")  # what each choice completes or answers
_LIST_NAMES = ("choices", "options", "endings", "candidates", "选项")
_LABEL_NAMES = ("label", "answer", "answerkey", "correct", "gold", "target", "答案", "标签")
_ONE_CHOICE = re.compile(r"(?P<kind>ending|choice|option|answer|sol|选项|(?=[a-z]))(?P<mark>\d+|[a-z])")

_SHAPE = '{"context": "...", "question": "...", "choices": ["...", "..."], "label": 0}'

# How a label may name its choice: (what the log calls it, the label of choice number i with this text).
LABEL_FORMATS: dict[str, tuple[str, Callable[[int, str], str]]] = {
    "from_0": ("numbers from 0", lambda i, text: str(i)),
    "from_1": ("numbers from 1", lambda i, text: str(i + 1)),
    "letter": ("letters from A", lambda i, text: string.ascii_uppercase[i : i + 1]),
    "text": ("the choices' texts", lambda i, text: text),
}


class _Question(NamedTuple):
    number: int
    where: str
    row: Row
    choices: list[str]  # as written, without the stem
    label: Any


class ChoiceReader(Reader):
    labelled_fields = (("context", "choices", "label"),)
    _last_format: str | None = None  # a file whose labels fit two formats takes the previous file's

    def from_file(self, source: InputFile, columns: Columns, input_format: str | None) -> Iterator[Row]:
        is_plain = PAIR_SEPARATOR in source.first and not must_be_table(source, columns)
        if input_format == "lines" or (input_format is None and is_plain):
            return (self.from_string(line, where) for where, line in filled_lines(source))
        return (question.row for question in _questions(source.table(columns), columns, need_labels=False))

    def from_string(self, text: str, where: str) -> Row:
        context, *choices = text.removesuffix("\n").split(PAIR_SEPARATOR)
        if len(choices) < 2 or not all(map(str.strip, choices)):
            raise InputError(f"{where}: this model takes a context and choices. Write `context ||| one ||| another`.")
        return {"context": context, "choices": choices}

    def from_tuple(self, items: Sequence[Any], where: str) -> Row:
        return {"context": items[0], "choices": items[1] if len(items) == 2 else list(items[1:])}

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        columns, ignored = self.options.columns, self.options.ignore_labels
        if need_labels:
            questions = list(_questions(source.table(columns), columns, need_labels=True))
            questions = labels.without_ignored(source.path, questions, [one.label for one in questions], ignored)
            rows = self._labelled(source, questions) if questions else []
        else:
            rows = list(self.from_file(source, columns, None))
        source.bad_rows.report(source.path, len(rows), "has a header but no rows. Add a row for each question.")
        return rows

    def _labelled(self, source: InputFile, questions: list[_Question]) -> list[Row]:
        """Uses the one label format that fits the most rows, so that no label is shifted on a guess."""
        path, formats = source.path, [self.options.label_format] if self.options.label_format else LABEL_FORMATS
        readings = {name: [_index(question, name) for question in questions] for name in formats}
        fewest = min(indices.count(-1) for indices in readings.values())
        fitting = [name for name, indices in readings.items() if indices.count(-1) == fewest]
        chosen = self._last_format if self._last_format in fitting else fitting[0]
        rows = []
        for question, index in zip(questions, readings[chosen], strict=True):
            with source.bad_rows.noted(question.number):
                if index < 0:
                    labels.classes([(question.where, question.label)])  # raises if the label is missing
                    raise InputError(
                        f"{question.where}: the label {question.label!r:.40} names none of the {len(question.choices)} "
                        f"choices, if labels are {LABEL_FORMATS[chosen][0]}. Mend it, or check --label_column and "
                        "--label_format."
                    )
                rows.append(question.row | {"label": index})
        if chosen != self._last_format and any(readings[name] != readings[chosen] for name in fitting):
            raise InputError(
                f"{path}: the labels could be {' or '.join(LABEL_FORMATS[name][0] for name in fitting)}. "
                f"Say which with {' or '.join(f'--label_format={name}' for name in fitting)}."
            )
        log.info(f"{path}: the labels are {LABEL_FORMATS[chosen][0]}.")
        self._last_format = chosen
        return rows


def _index(question: _Question, label_format: str) -> int:
    """Returns the index of the choice that the label names, or -1."""
    names = [LABEL_FORMATS[label_format][1](i, text).strip() for i, text in enumerate(question.choices)]
    written = "" if question.label is None else str(question.label).strip()
    if label_format == "text" and written in names:  # first, since "none" and "1.0" are valid choices
        return names.index(written)
    try:
        (label,) = labels.classes([(question.where, question.label)])
    except InputError:
        return -1
    label = label if label_format == "text" else unicodedata.normalize("NFKC", label).upper()  # full width too
    return names.index(label) if label in names else -1


def _questions(table: Table, columns: Columns, need_labels: bool) -> Iterator[_Question]:
    if "questions" in map(key, table.columns) and not columns.text:  # as RACE is released
        raise InputError(f"{table.path} has several questions in a row. Give each a row of its own, as in {_SHAPE}")
    top = find_column(table.columns, columns.text and columns.text.split(",")[0])
    has_header = key(top or "") in (*_CONTEXT_NAMES, *_STEM_NAMES)  # even if the columns are given by number
    chooser = table.chooser(Columns() if has_header else columns)
    texts = [chooser.named(name, "--text_column") for name in chooser.several(columns.text)]
    named = [chooser.named(name, "--text_pair_column") for name in chooser.several(columns.text_pair)]
    label = chooser.named(columns.label, "--label_column") if columns.label and need_labels else None
    texts = texts or list(filter(None, (chooser.first(_CONTEXT_NAMES), chooser.first(_STEM_NAMES))))
    named = named or list(filter(None, [chooser.first(_LIST_NAMES)]))
    choice_columns = named or _lettered(set(table.columns) - {label, *texts})
    label = (label or chooser.first(_LABEL_NAMES)) if need_labels else None
    for found, fault in (
        (0 < len(texts) <= 2, "the context. Give --text_column: one column, or a passage's and a question's"),
        (choice_columns, "the choices. Give --text_pair_column: one column of lists, or several, as in 3,4,5,6"),
        (label or not need_labels, "the label. Give --label_column"),
    ):
        if not found:
            names = ", ".join(f"{name!r:.30}" for name in table.columns[:30])
            hint = f"If the file has no header, give every column by number, from 1. In JSON, a row is like {_SHAPE}"
            raise InputError(f"{table.path}: it is not clear which column is {fault}. Its columns are {names}. {hint}")
    id_column = chooser.id()
    for name in () if named else choice_columns:
        chooser.named(name, "--text_pair_column")
    stem_note = f", each after {texts[1]!r}" if texts[1:] else ""
    log.info(
        f"{table.path}: context from {texts[0]!r}; choices from {', '.join(map(repr, choice_columns))}{stem_note}"
        f"{f'; label from {label!r}' if label else ''}{chooser.unused()}."
    )

    def parse(where: str, source: Row) -> tuple[str, Row, list[str], Any]:
        context, *stem = (text_cell(source, name, where) for name in texts)
        if need_labels and not "".join([context, *stem]).strip():
            raise InputError(f"{where}: {texts[0]!r} is empty. Give the row a context, or remove it.")
        # In a pipe, JSON's columns are those of its first rows, and a later row may have more choices.
        has_more = not named and not source.keys() <= set(table.columns)
        row_columns = _lettered({*table.columns, *source} - {label, *texts}) if has_more else choice_columns
        choices = _choices(source, row_columns, where)
        row: Row = {"context": context, "choices": [" ".join([*stem, choice]) for choice in choices]}
        return where, row | id_field(source, id_column), choices, source.get(label or "")

    yield from (_Question(number, *parsed) for number, parsed in table.parsed(parse))


def _lettered(names: Iterable[str]) -> list[str]:
    """Returns the one unbroken series of columns, such as ending0, ending1 or A, B. Returns [] if unclear."""
    by_kind: dict[str, list[tuple[int, str]]] = defaultdict(list)  # each column's place in its series, and its name
    keys = set(map(key, names))
    for name in names:
        if found := _ONE_CHOICE.fullmatch(key(name)):
            kind, mark = found["kind"], found["mark"]
            if mark.isdecimal():
                by_kind[kind].append((int(mark), name))
            elif mark <= "j" or f"{kind}j" in keys:  # q, y and `options` are not choices, unless there are that many
                by_kind[kind].append((ord(mark) - ord("a"), name))
    series = [sorted(group) for group in by_kind.values() if len(group) > 1]
    if len(series) != 1 or any(after[0] != before[0] + 1 for before, after in itertools.pairwise(series[0])):
        return []
    return [name for _, name in series[0]]


def _choices(source: Row, columns: list[str], where: str) -> list[str]:
    """Drops trailing blank choices. An earlier blank is an error, since it would shift the labels."""
    cells = structured(source.get(columns[0])) if len(columns) == 1 else list(map(source.get, columns))
    if not isinstance(cells, list):
        raise InputError(
            f"{where}: {columns[0]!r} is {cells!r:.40}, not a list of choices. Write a list of texts, or name a "
            "column for each choice, as in --text_pair_column=3,4,5,6."
        )
    choices = [
        "" if cell is None or cell != cell else text_cell({f"choice {number}": cell}, f"choice {number}", where)
        for number, cell in enumerate(cells, 1)
    ]
    while choices and not choices[-1].strip():
        choices.pop()
    if len(choices) < 2 or not all(map(str.strip, choices)):
        raise InputError(f"{where}: the choices are {choices!r:.80}. Give two or more, with no empty one among them.")
    return choices
