"""Converts label cells to classes, numbers or lists of classes, and infers which a column holds."""

import ast
import contextlib
import itertools
import json
import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from bert_tf import InputError, log
from bert_tf.data.tables.cells import structured, whole
from bert_tf.text.labels import find_label, grouped, label_key, number_key, whole_number

LabelCell = tuple[str, Any]  # where it is, for messages, and its value

Item = TypeVar("Item")
Convert = Callable[[str, Any], Any]  # from a LabelCell to the label

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([\xa0\u2009\u202f'’]\d{3})+([.,]\d+)?")  # by marks that only part thousands
_FORMATTED = re.compile(r"-?[$€£¥₹￥]\s?-?\d[\d.,\s]*|-?\d[\d.,\s]*[%$€£元]|\d{1,3}([., ]\d{3})*[., ]000")
_MISSING = {"", "nan", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # and spreadsheets' errors
_MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "?", "-", "inf", "infinity"}  # among words, these can be classes
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_NO_LABEL_MARKS = {"-", "--", "—", "?", "??", "-1", "n/a", "null", "unlabeled", "unlabelled"}
_SURE_MARKS, _OTHER_MARKS = "|;,；，、", "/+&# "  # label separators; the others also occur in names
_LIST_MARKS = "|;；#"  # never within a phrase or number; Doccano writes #
_FEW_CLASSES = 11  # as in a rating from 0 to 10
_CLASS_COLUMN = re.compile(r"class|category|intent|topic|code|类别|分类|(\b|_)id$", re.IGNORECASE)
_AMOUNT_COLUMN = re.compile(
    r"score|rating|price|amount|cost|salary|(\b|_)(count|age|year)s?(\b|_)|分数|评分|价格", re.IGNORECASE
)


def decide_problem(cells: Sequence[LabelCell], names: Sequence[str] = (), column: str = "") -> str:
    """Infers the problem from a label column. `names` are the classes, if known."""
    for where, value in cells:
        if isinstance(fields := structured(listed_in(value)), dict):
            raise InputError(
                f"{where}: the label is an object, {fields!r:.60}. Name one of its fields, as in "
                f"--label_column={column}.{next(iter(fields), 'name')}. If they are all targets, give "
                "--problem=regression or --problem=multi_label."
            )
    if any(isinstance(listed_in(value), list) for _, value in cells):
        return "multi_label"
    texts = [(where, cell_text(value)) for where, value in cells]
    numbers = [number for _, text in texts if (number := number_in(text)) is not None]
    formatted = [(where, text) for where, text in texts if _FORMATTED.fullmatch(text)]
    if not names and 2 * len(formatted) > len(cells) and len({text for _, text in formatted}) > _FEW_CLASSES:
        where, text = formatted[0]
        raise InputError(
            f"{where}: the label {text!r} looks like an amount with a unit or a thousands separator. Write amounts as "
            "plain numbers, as in 1200.5. If the labels are classes, give --problem=classification."
        )
    wholes = [bare for _, text in texts if re.fullmatch(r"-?\d+", whole_number(bare := _ungrouped(text)))]
    are_integers = 2 * len(wholes) > len(cells) and len(wholes) == len(numbers)
    if not names and are_integers and _are_amounts(wholes, cells, column):
        return "regression"
    # A stray word among numbers is then reported, rather than making a class of every number.
    if 2 * len(numbers) <= len(cells) or all(map(float.is_integer, numbers)):
        return _one_class_or_several(texts, names)
    commas = [(where, text) for where, text in texts if "," in text]
    if not all(_THOUSANDS.fullmatch(text) for _, text in commas) and _may_be_ids([text for _, text in texts]):
        where, text = commas[0]
        raise InputError(
            f"{where}: the label {text!r} could be the classes {' and '.join(text.split(','))}, or a number with a "
            "decimal comma. Give --problem=multi_label for the first, or --problem=regression for the second."
        )
    decimals = sorted({text for _, text in texts if re.fullmatch(r"\d+\.\d+", text)})
    groups = grouped(decimals, lambda text: text.rstrip("0")).values()
    if twins := next((group for group in groups if len(group) > 1), None):
        where = next(where for where, text in texts if text == twins[1])
        raise InputError(
            f"{where}: the labels {twins[1]!r} and {twins[0]!r} could be one number, or different codes. "
            "Give --problem=regression for numbers, or --problem=classification for codes."
        )
    return "regression"


def _are_amounts(wholes: list[str], cells: Sequence[LabelCell], column: str) -> bool:
    """Whether integers are amounts and not class ids. Raises if that is unclear."""
    values = sorted({int(whole_number(text)) for text in wholes})
    if len(values) <= _FEW_CLASSES or _CLASS_COLUMN.search(column) or any(re.match(r"0\d", text) for text in wholes):
        return False
    are_numbered = values[0] >= -1 and values[0] <= len(values) / 10 and 2 * len(values) > values[-1]
    if are_numbered and not _AMOUNT_COLUMN.search(column):  # from 0 or 1 upwards, though a sample may lack some
        return False
    # Codes have one length, and few are round.
    are_round = sum(value % 100 == 0 for value in values) >= 0.9 * len(values)
    if not are_numbered and (_AMOUNT_COLUMN.search(column) or (are_round and len({len(str(v)) for v in values}) > 1)):
        return True
    raise InputError(
        f"{cells[0][0]}: the labels are {len(values):,} different whole numbers from {values[0]} to {values[-1]}, "
        "which could be amounts, or codes. Give --problem=regression for amounts, or --problem=classification "
        "for codes."
    )


def _one_class_or_several(texts: list[tuple[str, str]], names: Sequence[str]) -> str:
    """`a|b` is two labels if `a` and `b` are labels too. Raises if the evidence is weaker."""
    found = {text for _, text in texts}
    if any(_joined_by(mark, found, names, all) for mark in _LIST_MARKS):
        return "multi_label"
    if joined := _first_joined(found, names):
        where = next(where for where, text in texts if text == joined)
        raise InputError(
            f"{where}: the label {joined!r:.60} could be one class, or several. "
            "Give --problem=classification for one, or --problem=multi_label for several."
        )
    return "classification"


def _may_be_ids(texts: list[str]) -> bool:
    """Whether cells such as `1,2` could list ids: none repeats, and most are single or all sorted."""
    if not all(re.fullmatch(r"((0|[1-9]\d*)(,|$))*", text, re.ASCII) for text in texts):
        return False
    several = [[int(part) for part in text.split(",") if part] for text in texts if "," in text]
    if any(len(set(ids)) < len(ids) for ids in several):
        return False
    return 2 * len(several) < len(texts) or all(ids == sorted(ids) for ids in several)


def converter(problem: str, cells: Sequence[LabelCell], names: Sequence[str] = ()) -> Convert:
    """Returns a cell converter, chosen from the whole column. `names` are the classes, if known."""
    if problem == "multi_label":
        return _to_class_list(cells, names)
    return _to_number(cells) if problem == "regression" else _to_class(cells, names)


def classes(cells: Sequence[LabelCell]) -> list[str]:
    """Converts class cells, reading 1.0 as 1, as suits GLUE."""
    return list(map(whole_number, itertools.starmap(_to_class(cells), cells)))


def without_ignored(
    path: str, rows: list[Item], cells: Sequence[Any], ignored: Collection[str], names: Sequence[str] = ()
) -> list[Item]:
    if not ignored:
        return rows
    lists = [listed if isinstance(listed := listed_in(cell), list) else [cell] for cell in cells]
    if places := _places(lists, names):
        lists = [from_indicators(path, dict(zip(places, items, strict=False))) for items in lists]
    found = {cell_text(label) for items in lists for label in items}
    unwanted = {spelling for label in ignored for spelling in spellings_of(cell_text(label), found, names)}
    kept = [row for row, items in zip(rows, lists, strict=True) if unwanted.isdisjoint(map(cell_text, items))]
    if rows and not kept:
        raise InputError(f"--ignore_labels leaves out every row of {path}. Name fewer.")
    log.info(f"{path}: left out {len(rows) - len(kept):,} of {len(rows):,} rows, labelled {' or '.join(ignored)}.")
    return kept


def spellings_of(label: str, found: Collection[str], names: Sequence[str] = ()) -> list[str]:
    """Returns the labels in `found` that spell `label`, but never another known class of `names`."""
    meant = label if label in found else find_label(label, names)
    others = [name for name in found if name == meant or name not in names]
    alike = [name for name in others if label_key(name) == label_key(label)]
    return alike or [name for name in others if find_label(name, [label])]


def _numbering(labels: Iterable[Any], names: Sequence[str]) -> Callable[[str], str]:
    """Returns a function that drops pandas's `.0`, if all labels are integers with one spelling each.

    Other labels may be codes. If the classes are known, the task matches labels to them.
    """
    groups = grouped({key for label in labels if (key := label_key(cell_text(label))) not in _MISSING}, number_key)
    are_numbers = all(re.fullmatch(r"-?\d+", number) and len(forms) == 1 for number, forms in groups.items())
    return number_key if are_numbers and not names else str


def _to_class(cells: Sequence[LabelCell], names: Sequence[str] = ()) -> Convert:
    spellings = {cell_text(value) for _, value in cells}
    named = _numbering(spellings, names)
    words = {label for label in spellings if number_in(label) is None and label.lower() not in _MISSING}
    among_numbers = len(words) < len(spellings) - 1 and all(word.lower() in _MISSING_AMONG_NUMBERS for word in words)

    def convert(where: str, value: Any) -> str:
        if (label := _class(where, listed_in(value))) in words and among_numbers and label not in names:
            raise InputError(f"{_missing(where, label)} If it is a class, list it with the others in --labels.")
        return named(label)

    return convert


def _to_number(cells: Sequence[LabelCell]) -> Convert:
    texts = [(where, text) for where, value in cells if number_in(text := cell_text(value)) is not None]
    commas = [(where, text) for where, text in texts if "," in text]
    if commas and (all(_THOUSANDS.fullmatch(text) for _, text in commas) or any("." in text for _, text in texts)):
        where, text = commas[0]
        raise InputError(
            f"{where}: the comma in {text!r} could mark decimals or thousands. "
            "Write the labels with a decimal point and no thousands separator."
        )

    def convert(where: str, value: Any) -> float:
        if is_missing(text := cell_text(value)):
            raise _missing(where, text)
        if not texts and text.lower() in ("true", "false"):
            return float(text.lower() == "true")
        if (number := number_in(text)) is None:
            raise InputError(
                f"{where}: the label {text!r:.40} is not a number. Mend it or, if the labels are classes, "
                "give --problem=classification or --problem=multi_label."
            )
        return number

    return convert


def _to_class_list(cells: Sequence[LabelCell], names: Sequence[str]) -> Convert:
    """Returns a converter for lists and for cells such as `a|b`. An empty cell means no class."""
    texts = {value.strip() for _, value in cells if isinstance(listed_in(value), str)}
    mark = next((mark for mark in _LIST_MARKS if _joined_by(mark, texts, names, all)), None)
    mark = mark or next((mark for mark in _SURE_MARKS if any(mark in text for text in texts)), None)
    has_whole_names = any(label_studio_choices(value) for _, value in cells)  # Label Studio joins no names
    mark = mark or next((mark for mark in _OTHER_MARKS if _joined_by(mark, texts, names)), ",")

    def items(value: Any) -> list[Any]:
        if isinstance(value := listed_in(value), str):
            bare = value.strip()
            in_brackets = bare.startswith("[") and bare.endswith("]")  # a list of one, without quotes
            parts = [bare] if has_whole_names else [bare[1:-1]] if in_brackets else bare.split(mark)
            return [part for part in parts if part.strip()]
        return value if isinstance(value, list) else [value] * (value is not None or not texts)

    lists = [items(value) for _, value in cells]
    if not (places := _places(lists, names)):
        named = _numbering(itertools.chain.from_iterable(lists), names)
        return lambda where, value: list(dict.fromkeys(named(_class(where, item)) for item in items(value)))
    size = len(places)
    log.info(
        f"The labels are lists of 0 and 1, so each place is a class: {', '.join(places):.200} (--labels names them)."
    )

    def convert(where: str, value: Any) -> list[str]:
        if len(hot := items(value)) != size:
            raise InputError(f"{where}: the labels have {len(hot)} places, but the other rows' have {size}. Mend them.")
        return from_indicators(where, dict(zip(places, hot, strict=True)))

    return convert


def _places(lists: Sequence[Sequence[Any]], names: Sequence[str]) -> Sequence[str]:
    """Returns each position's class, if the lists are multi-hot. If 0 and 1 are known classes, [0, 1] lists both."""
    if not is_multi_hot(lists):
        return ()
    size = Counter(map(len, filter(None, lists))).most_common(1)[0][0]
    if size == 2 < len(names) and {"0", "1"} <= set(names):
        return ()
    return names if len(names) == size else [str(place) for place in range(size)]


def is_multi_hot(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether the lists hold only 0s and 1s, and are all of one length or too long to list two classes."""
    lengths, marks = set(map(len, lists)), (whole_number(cell_text(item)).lower() for items in lists for item in items)
    fits = max(lengths, default=0) > (1 if len(lengths) == 1 else 2)
    return fits and all(mark in ("0", "1", "true", "false") for mark in marks)


def label_studio_choices(value: Any) -> list[Any] | None:
    """Label Studio writes several choices as {"choices": [...]}."""
    fields = structured(value) if isinstance(value, dict) or (isinstance(value, str) and "choices" in value) else None
    return fields["choices"] if isinstance(fields, dict) and isinstance(fields.get("choices"), list) else None


def listed_in(value: Any) -> Any:
    """Parses a list, with or without quotes and commas. Returns other cells, such as `[URGENT]`, unchanged."""
    if (chosen := label_studio_choices(value)) is not None:
        return chosen
    bare = value.strip() if isinstance(value, str) else ""
    if bare.startswith(("(", "{", "set(")):  # as pandas writes a tuple or a set
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(items := ast.literal_eval(bare), tuple | set):
                return sorted(items, key=str) if isinstance(items, set) else list(items)
    if not bare.startswith("[") or not bare.endswith("]"):
        return value
    if isinstance(listed := structured(bare), list):
        return listed
    if re.fullmatch(r"(\s*\d+\.?\d*\s)+\s*\d+\.?\d*\s*", bare[1:-1]):  # as NumPy prints numbers
        return [number.removesuffix(".") for number in bare[1:-1].split()]
    return [part.strip(" '\"") for part in bare[1:-1].split(",") if part.strip()] if "," in bare else value


def _joined_by(
    mark: str, labels: Collection[str], known: Collection[str] = (), enough: Callable[[list[bool]], bool] = any
) -> str | None:
    """Finds a label whose parts are labels too. If `mark` can occur in names, all must be labels or numbers."""
    classes = set(map(label_key, known))
    alone = classes | set(map(label_key, labels))
    for label in sorted(label for label in labels if mark in label and label_key(label) not in classes):
        parts = [label_key(part) for part in label.split(mark)]
        found = [part in alone or (mark in " ," and all(map(str.isdecimal, parts))) for part in parts]
        is_sure = mark in _SURE_MARKS or (mark == "#" and all(parts))  # unlike in C#
        if whole_number(label) == label and (enough if is_sure else all)(found):
            return label
    return None


def _first_joined(labels: Collection[str], known: Collection[str] = ()) -> str | None:
    return next(filter(None, (_joined_by(mark, labels, known) for mark in _SURE_MARKS + _OTHER_MARKS)), None)


def from_indicators(where: str, cells: dict[str, Any]) -> list[str]:
    found = []
    for name, value in cells.items():
        if (truth := _TRUTH.get(whole_number(cell_text(value)).lower())) is None:
            raise InputError(
                f"{where}: {name!r} is {value!r:.40}. When --label_column names several columns, each holds 0 or 1, "
                "or a share between them. For other numbers, give --problem=regression."
            )
        found += [name] * truth
    return found


def check_classes(source: str, labels: Sequence[str]) -> None:
    """Raises for implausible classes. Used when the user gave neither classes nor problem."""
    counts = Counter(map(label_key, labels))
    if len(labels) >= 20 and len(counts) > 0.8 * len(labels):
        raise InputError(
            f"{source} has {len(counts):,} different labels in {len(labels):,} rows. If they are amounts, give "
            "--problem=regression. If this is the wrong column, give --label_column. If they are classes, give "
            "--problem=classification."
        )
    if mark := _mark_for_no_label(counts):
        raise InputError(
            f"{source}: {mark!r}, in {counts[mark]:,} of the rows, could be a class, or stand for no label. Give "
            f"--ignore_labels='{mark}' to leave those rows out, or --problem=classification to keep it as a class."
        )


def log_unusual_classes(source: str, labels: Sequence[str]) -> None:
    for label in filter(None, (_first_joined(set(labels)), _mark_for_no_label(Counter(map(label_key, labels))))):
        log.info(f"{source}: {label!r:.60} is one class, as it is written, since the problem is classification.")


def _mark_for_no_label(counts: Counter[str]) -> str | None:
    """Finds a class such as `n/a` that has at most half the rows of the median class."""
    if len(counts) < 3 or counts.keys() == {"-1", "0", "1"}:  # which are negative, neutral and positive
        return None
    for mark in sorted(counts.keys() & _NO_LABEL_MARKS):
        if 2 * counts[mark] <= statistics.median(count for other, count in counts.items() if other != mark):
            return mark
    return None


def cell_text(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(whole(value), default=str)  # a number cannot be a code
    narrow = unicodedata.normalize("NFKC", text := value.strip())
    is_wide_number = re.search("[０-９]", text) and _NUMBER.fullmatch(narrow)
    return narrow if is_wide_number else unicodedata.normalize("NFC", text)  # macOS may store an accent apart


def _ungrouped(text: str) -> str:
    text = text.replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[^\d.,+-]", "", text) if _GROUPED.fullmatch(text) else text


def number_in(text: str) -> float | None:
    text = _ungrouped(text)
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return number if math.isfinite(number) else None


def is_missing(value: Any) -> bool:
    return cell_text(value).lower() in _MISSING


def _class(where: str, value: Any) -> str:
    if isinstance(value, list) or isinstance(structured(value), dict):
        raise InputError(f"{where}: the label {value!r:.40} is not one class. A list needs --problem=multi_label.")
    if label_key(text := cell_text(value)) in _MISSING:
        raise _missing(where, text)
    return text


def _missing(where: str, text: str) -> InputError:
    return InputError(f"{where}: the label is missing{f' ({text})' if text else ''}. Label the row, or remove it.")
