"""Finds a table's columns of queries, matches, hard negatives and grades."""

import dataclasses
import re
import statistics
from typing import Any, NamedTuple

from bert_tf import InputError
from bert_tf.data.datasets import labels
from bert_tf.data.tables.cells import Numbered, structured
from bert_tf.data.tables.columns import LABEL_NAMES, Chooser, Columns, is_id, is_known, key
from bert_tf.data.tables.tables import DelimitedTable, InMemory, InputFile, Table, is_statement

# Names as `key` spells them.
_QUERY_NAMES = ("query", "question", "查询", "问题")
_FIRST_NAMES = ("text", "anchor", *_QUERY_NAMES)
_MATCH_NAMES = ("textpair", "passage", "context", "document", "answer", "passages", "documents", "docs", "段落", "答案")
_ENDING = r"(ctx|context|passage|doc|document|text)?s?\d*"
_POSITIVE = re.compile(rf"(pos|positive|正例){_ENDING}")
_NEGATIVE = re.compile(rf"((hard)?(neg|negative)|负例){_ENDING}")
_GRADE = re.compile(
    r"label|score|similar|relevan|related|grade|rating|match|duplicate|paraphrase|judg|gold|selected|^(sim|rel|y)$|"
    r"相似|相关|标签|评分|分数|得分|匹配"
)
_FALLING = re.compile(r"dist|dissimilar|irrelevan|unrelated|mismatch|rank|error|距离")  # where more means less alike
_CLASS = re.compile(r"class|categor|intent|topic|cluster|group|类别|分类")  # whose numbers are codes
_HARMLESS = re.compile(r"answerstart|(pos|neg)\w*scores")  # SQuAD's offsets, and a teacher's scores of mined texts
_TRUTH = {"true": True, "yes": True, "是": True, "false": False, "no": False, "否": False}
_LARGEST_GRADE = 5  # of a column whose name says nothing. STS grades run from 0 to 5
_SAMPLE_ROWS = 1000


class PairColumns(NamedTuple):
    text: str
    matches: list[str]
    negatives: list[str]
    label: str | None
    id: str | None
    description: str  # for the log

    @property
    def has_queries(self) -> bool:
        """Whether the names say that the two texts play different roles."""
        return key(self.text) in _QUERY_NAMES


def is_header_name(name: str) -> bool:
    return is_known(name) or key(name) in (*_FIRST_NAMES, *_MATCH_NAMES) or bool(_POSITIVE.fullmatch(key(name)))


def is_signed(name: str) -> bool:
    """Whether a column's name says that its texts all match, or that none does."""
    return bool(_POSITIVE.fullmatch(key(name)) or _NEGATIVE.fullmatch(key(name)))


def truth_of(text: str) -> bool | None:
    return _TRUTH.get(text.lower())


def numbered_if_headerless(table: Table, columns: Columns) -> Columns:
    """Numbers the texts' columns, if the first row is plainly two texts, and then negatives or a grade."""
    if columns.text or columns.text_pair is not None or columns.label or not isinstance(table, DelimitedTable):
        return columns
    first = [cell.strip() for cell in table.first_cells]
    has_texts = len(table.columns) > 2 and all(map(_is_prose, first[:2])) and any(map(is_statement, first))
    is_data = has_texts and not any(map(is_header_name, first)) and (_is_prose(first[2]) or _is_number(first[2]))
    return dataclasses.replace(columns, text="1", text_pair="2") if is_data else columns


def has_pairs(table: Table, columns: Columns) -> bool:
    if columns.text_pair is not None or columns.all_numbers():
        return bool(columns.text_pair)
    chooser = Chooser(table.path, table.columns)
    if columns.label and chooser.find(columns.label):  # classes are the first text's, whatever other columns there are
        label, table.rows = chooser.named(columns.label, "--label_column"), list(table)
        cells = _cells(table.rows, label)
        if is_id(label) or _CLASS.search(key(label)) or 2 * sum(map(_is_number, cells)) <= len(cells):
            return False
    return bool(_texts(chooser, columns)[1])


def choose(source: InputFile, table: Table, columns: Columns, negative_flag: str | None) -> PairColumns:
    """Reads all of the table's rows, since the cells decide what some columns are. They stay in `table.rows`."""
    chooser = table.reach_into((negative_flag or "").split(",")).chooser(columns)
    table.rows = rows = list(table)
    label = chooser.named(columns.label, "--label_column") if columns.label else None
    negatives = [chooser.named(name, "--negative_column") for name in chooser.several(negative_flag)]
    text, matches = _texts(chooser, columns)
    if negative_flag is None:
        negatives = chooser.matching(_NEGATIVE)
        negatives.sort(key=lambda name: key(name) == "negativectxs")  # DPR's random negatives, after its hard ones
    text, id_column = text or chooser.only("text", "--text_column"), chooser.id()

    third = _cells(rows, "negative") if isinstance(source, InMemory) and negatives == ["negative"] else []
    if third and not label and all(isinstance(cell, int | float) for cell in third):  # as in ("a", "b", 0.8)
        label, negatives = "negative", []
    is_headerless = table.columns[0] == "1" and isinstance(table, DelimitedTable)
    if columns.label is None and not label:
        is_search = key(text) in _QUERY_NAMES or bool(_POSITIVE.fullmatch(key(matches[0])))
        label = chooser.first(LABEL_NAMES) or _grade_column(table.path, chooser, rows, is_search)
    if label and not columns.label and _CLASS.search(key(label)) and _has_several_numbers(rows, label):
        raise InputError(
            f"{table.path} has both pairs and classes, in {label!r}. To train on the pairs, give an empty "
            f"--label_column=. To train on the classes of {text!r}, give --label_column={label}."
        )
    if is_headerless and negative_flag is None and not label:
        later = [name for name in chooser.free if int(name) > int(matches[0])] if matches[0].isdecimal() else []
        negatives = [chooser.named(name, "") for name in later if _is_like(rows, name, matches[0])]

    roles = {"text": [text], "its match" if not label else "its pair": matches, "negatives": negatives}
    roles |= {"label": [label] if label else []}
    named = ", ".join(f"{role} from {', '.join(map(repr, names))}" for role, names in roles.items() if names)
    return PairColumns(text, matches, negatives, label, id_column, named + chooser.unused())


def check_nothing_is_graded(path: str, table: Table, chosen: PairColumns) -> None:
    """For pairs whose label column turned out to hold one value: another column may hold the real grades."""
    chooser = Chooser(
        path, [name for name in table.columns if name not in (chosen.text, *chosen.matches, chosen.label)]
    )
    if numeric := _numeric_columns(chooser, list(table)):
        raise _unclear(path, numeric)


def _texts(chooser: Chooser, columns: Columns) -> tuple[str | None, list[str]]:
    """Takes the query's column and the matches', if flags or names identify them."""
    if columns.text_pair is None and not columns.text and (positives := chooser.matching(_POSITIVE)):
        return chooser.first(_FIRST_NAMES) or chooser.texts(dataclasses.replace(columns, text_pair=""))[0], positives
    text, match = chooser.texts(columns)
    text = text or chooser.first(_FIRST_NAMES)
    if match or columns.text_pair is not None:
        return text, [match] if match else []
    return text, chooser.matching(_POSITIVE) or list(filter(None, [chooser.first(_MATCH_NAMES)]))


def _grade_column(path: str, chooser: Chooser, rows: list[Numbered], is_search: bool) -> str | None:
    """Takes the column of grades. Raises if other numbers are left, since they might say that a pair is no match."""
    numeric = _numeric_columns(chooser, rows)
    rising = [name for name in numeric if not _FALLING.search(key(name))]
    grades = [name for name in rising if _GRADE.search(key(name))]
    if not grades and len(numeric) == 1 and rising:
        numbers = [labels.number_in(labels.cell_text(cell)) or 0.0 for cell in _cells(rows, rising[0])]
        # Beside a query and its passage, small whole numbers are as likely to be a page or a flag.
        if max(map(abs, numbers)) <= _LARGEST_GRADE and not (is_search and all(map(float.is_integer, numbers))):
            grades = rising
    if len(grades) == 1:
        return chooser.named(chooser.as_flag(grades[0]), "")
    if numeric:
        raise _unclear(path, grades or numeric)
    return None


def _unclear(path: str, names: list[str]) -> InputError:
    return InputError(
        f"{path} has numbers in {', '.join(f'{name!r:.40}' for name in names[:8])}, which may say how well each pair "
        f"matches. If a higher number is a better match, give the column as in --label_column={names[0]}. "
        "If every pair is a match, give an empty --label_column=."
    )


def _numeric_columns(chooser: Chooser, rows: list[Numbered]) -> list[str]:
    """Returns the free columns that mostly hold numbers or truth values, but for ids and constants."""
    found = []
    for name in chooser.free:
        cells = _cells(rows, name)
        if is_id(name) or _HARMLESS.fullmatch(key(name)) or 2 * sum(map(_is_number, cells)) <= len(cells):
            continue
        texts = list(map(labels.cell_text, cells))
        counts_rows = len(texts) > 2 and any(texts == list(map(str, range(n, n + len(texts)))) for n in (0, 1))
        if _GRADE.search(key(name)) or (len(set(texts)) > 1 and not counts_rows):
            found.append(name)
    return found


def _cells(rows: list[Numbered], name: str) -> list[Any]:
    return [cell for _, row in rows if not labels.is_missing(cell := dict.get(row, name))]


def _has_several_numbers(rows: list[Numbered], name: str) -> bool:
    """Whether a column has more than the two numbers that could mean yes and no."""
    return len({labels.cell_text(cell) for cell in _cells(rows, name) if _is_number(cell)}) > 2


def _is_number(cell: Any) -> bool:
    if isinstance(items := structured(cell), list):
        return bool(items) and all(isinstance(item, int | float) for item in items)
    text = labels.cell_text(cell)
    return labels.number_in(text.rstrip("% ")) is not None or truth_of(text) is not None


def _is_prose(cell: str) -> bool:
    return " " in cell.strip() or (len(cell) > 3 and not cell.isascii())


def _is_like(rows: list[Numbered], name: str, match: str) -> bool:
    """Whether a column holds texts as long as the matches, give or take, and so no titles or names of sources."""
    cells, matches = (_cells(rows[:_SAMPLE_ROWS], column) for column in (name, match))
    if not (cells and matches) or 2 * sum(map(_is_prose, cells)) <= len(cells):
        return False
    return 2 * statistics.median(map(len, cells)) >= statistics.median(map(len, matches))
