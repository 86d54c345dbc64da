"""Label cells to classes, numbers or lists of classes, and which of the three a column holds."""

import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bert_tf import InputError, log
from data_prep.tables.cells import structured

LabelCell = tuple[str, Any]  # where it is, for messages, and its value

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "nan", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # and spreadsheets' errors
_MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "?", "-", "inf", "infinity"}  # among words, these can be classes
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def decide_problem(cells: Sequence[LabelCell]) -> str:
    if any(isinstance(value, list) for _, value in cells):
        return "multi_label"
    numbers = [number for _, value in cells if (number := _number(_text(value))) is not None]
    # A stray word among numbers is then reported, rather than making a class of every number.
    mostly_numbers = 2 * len(numbers) > len(cells)
    return "regression" if mostly_numbers and not all(map(float.is_integer, numbers)) else "classification"


def classes(cells: Sequence[LabelCell]) -> list[str]:
    labels = [_class(where, value) for where, value in cells]
    words = {label for label in set(labels) if _number(label) is None}
    if len(words) < len(set(labels)) - 1 and all(word.lower() in _MISSING_AMONG_NUMBERS for word in words):
        for (where, _), label in zip(cells, labels, strict=True):
            if label in words:
                raise _missing(where, label)
    return labels


def numbers(cells: Sequence[LabelCell]) -> list[float]:
    texts = [(where, _text(value)) for where, value in cells]
    values = []
    for where, text in texts:
        if text.lower() in _MISSING:
            raise _missing(where, text)
        if (number := _number(text)) is None:
            raise InputError(
                f"{where}: the label {text!r:.40} is not a number. Mend it or, if the labels are classes, "
                "give --problem=classification or --problem=multi_label."
            )
        values.append(number)
    commas = [(where, text) for where, text in texts if "," in text]
    if commas and (all(_THOUSANDS.fullmatch(text) for _, text in commas) or any("." in text for _, text in texts)):
        where, text = commas[0]
        raise InputError(
            f"{where}: the comma in {text!r} could mark decimals or thousands. "
            "Write the labels with a decimal point and no thousands separator."
        )
    return values


def class_lists(cells: Sequence[LabelCell]) -> list[list[str]]:
    """From JSON lists, or from cells such as `a|b`. An empty one means that no class applies."""
    texts = [value for _, value in cells if isinstance(value, str)]
    separator = next((mark for mark in "|;" if any(mark in text for text in texts)), ",")
    lists = []
    for where, value in cells:
        if isinstance(value := structured(value), str):
            bare = value.strip()
            listed = bare.startswith("[") and bare.endswith("]")  # a list without quotes
            parts = [part.strip(" '\"") for part in bare[1:-1].split(",")] if listed else bare.split(separator)
            value = [part for part in parts if part.strip()]
        lists.append([_class(where, item) for item in (value if isinstance(value, list) else [value])])
    if len(set(map(len, lists))) == 1 and len(lists[0]) > 2 and set().union(*lists) <= {"0", "1"}:
        raise InputError(
            f"{cells[0][0]}: the labels are lists of 0 and 1, which name no classes. List the classes that apply, "
            "or make a column of each and give --label_column=a,b,c."
        )
    return [list(dict.fromkeys(labels)) for labels in lists]


def from_indicators(where: str, cells: dict[str, Any]) -> list[str]:
    """The names of the 0/1 columns that hold a 1."""
    found = []
    for name, value in cells.items():
        if (truth := _TRUTH.get(_whole(_text(value)).lower())) is None:
            raise InputError(
                f"{where}: {name!r} is {value!r:.40}. When --label_column names several columns, each holds 0 or 1."
            )
        found += [name] * truth
    return found


def check_classes(source: str, labels: Iterable[str], rows: int, problem_was_given: bool) -> None:
    """Speaks up about classes that are probably not meant."""
    counts = Counter(labels)
    spellings = defaultdict(list)
    for label in counts:
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".。")].append(label)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        log.warning(
            f"{source}: the labels {alike} differ only by case, width or a full stop, but are different classes."
        )
    if rows >= 20 and len(counts) > 0.8 * rows:
        message = (
            f"{source} has {len(counts):,} different labels in {rows:,} rows. If they are amounts, give "
            "--problem=regression. If this is the wrong column, give --label_column."
        )
        if not problem_was_given:
            raise InputError(f"{message} If they are classes, give --problem=classification.")
        log.warning("%s", message)
    parts = {label: [part.strip() for part in re.split("[,;|]", label)] for label in counts}
    joined = next((label for label in counts if len(parts[label]) > 1 and set(parts[label]) & counts.keys()), None)
    if joined and not problem_was_given:
        log.warning("%s: %r counts as one class. If it is several, give --problem=multi_label.", source, joined)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, default=str)
    narrow = unicodedata.normalize("NFKC", text := value.strip())
    is_wide_number = re.search("[０-９]", text) and _NUMBER.fullmatch(narrow)
    return narrow if is_wide_number else unicodedata.normalize("NFC", text)  # macOS may store an accent apart


def _whole(text: str) -> str:
    """pandas writes the class 1 as 1.0 once its column has had a gap, and NumPy as 1.000e+00."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", text)


def _number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return number if math.isfinite(number) else None


def _class(where: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{where}: the label {value!r:.40} is not one class. A list needs --problem=multi_label.")
    if (text := _text(value)).lower() in _MISSING:
        raise _missing(where, text)
    return _whole(text)


def _missing(where: str, text: str) -> InputError:
    return InputError(f"{where}: the label is missing{f' ({text})' if text else ''}. Label the row, or remove it.")
