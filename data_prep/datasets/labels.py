"""Label cells to classes, numbers or lists of classes, and which of the three a column holds."""

import ast
import contextlib
import itertools
import json
import math
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from bert_tf import InputError, log
from data_prep.tables.cells import structured

LabelCell = tuple[str, Any]  # where it is, for messages, and its value

Item = TypeVar("Item")
Convert = Callable[[str, Any], Any]  # from those to the label

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", "nan", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # and spreadsheets' errors
_MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "?", "-", "inf", "infinity"}  # among words, these can be classes
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_NO_LABEL_MARKS = {"-", "--", "—", "?", "??", "-1", "n/a", "na", "null", "none", "unknown", "unlabeled", "unlabelled"}
_SURE_MARKS, _OTHER_MARKS = "|;,；，、", "/+&# "  # between labels. The others also stand within names.


def decide_problem(cells: Sequence[LabelCell]) -> str:
    if any(isinstance(_listed(value), list) for _, value in cells):
        return "multi_label"
    texts = [(where, _text(value)) for where, value in cells]
    numbers = [number for _, text in texts if (number := _number(text)) is not None]
    # A stray word among numbers is then reported, rather than making a class of every number.
    if 2 * len(numbers) <= len(cells) or all(map(float.is_integer, numbers)):
        return "classification"
    commas = [(where, text) for where, text in texts if "," in text]
    if not all(_THOUSANDS.fullmatch(text) for _, text in commas) and _may_be_ids([text for _, text in texts]):
        where, text = commas[0]
        raise InputError(
            f"{where}: the label {text!r} could be the classes {' and '.join(text.split(','))}, or a number with a "
            "decimal comma. Give --problem=multi_label for the first, or --problem=regression for the second."
        )
    return "regression"


def _may_be_ids(texts: list[str]) -> bool:
    """Lists of ids repeat none, and either most have just one or all are sorted."""
    if not all(re.fullmatch(r"((0|[1-9]\d*)(,|$))*", text, re.ASCII) for text in texts):
        return False
    several = [[int(part) for part in text.split(",") if part] for text in texts if "," in text]
    if any(len(set(ids)) < len(ids) for ids in several):
        return False
    return 2 * len(several) < len(texts) or all(ids == sorted(ids) for ids in several)


def converter(problem: str, cells: Sequence[LabelCell], names: Sequence[str] = ()) -> Convert:
    """How a column is to be read depends on all its cells. `names` are the classes, if they are known."""
    if problem == "multi_label":
        return _to_class_list(cells, names)
    return _to_number(cells) if problem == "regression" else _to_class(cells)


def classes(cells: Sequence[LabelCell]) -> list[str]:
    return list(itertools.starmap(_to_class(cells), cells))


def numbers(cells: Sequence[LabelCell]) -> list[float]:
    return list(itertools.starmap(_to_number(cells), cells))


def without_ignored(
    path: str, rows: list[Item], cells: Sequence[Any], ignored: Collection[str], names: Sequence[str] = ()
) -> list[Item]:
    """The rows whose label cell is none of these, and lists none."""
    if not ignored:
        return rows
    unwanted = {_whole(_text(label)) for label in ignored}
    lists = [listed if isinstance(listed := _listed(cell), list) else [cell] for cell in cells]
    if places := _places(lists, names):
        lists = [from_indicators(path, dict(zip(places, own, strict=False))) for own in lists]
    kept = [row for row, own in zip(rows, lists, strict=True) if unwanted.isdisjoint(map(_whole, map(_text, own)))]
    if rows and not kept:
        raise InputError(f"--ignore_labels leaves out every row of {path}. Name fewer.")
    log.info(
        f"{path}: left out {len(rows) - len(kept):,} of {len(rows):,} rows, labelled {' or '.join(sorted(unwanted))}."
    )
    return kept


def _to_class(cells: Sequence[LabelCell]) -> Convert:
    spellings = defaultdict(set)
    for text in {_text(value) for _, value in cells}:
        spellings[_whole(text)].add(text)
    if merged := sorted(sorted(group) for group in spellings.values() if len(group) > 1):
        groups = "; ".join(", ".join(group) for group in merged[:10])
        log.warning(
            f"Labels that are one number were merged into one class: {groups}. If they are codes, add a letter."
        )
    words = {label for label in spellings if _number(label) is None and label.lower() not in _MISSING}
    among_numbers = len(words) < len(spellings) - 1 and all(word.lower() in _MISSING_AMONG_NUMBERS for word in words)

    def convert(where: str, value: Any) -> str:
        if (label := _class(where, _listed(value))) in words and among_numbers:
            raise _missing(where, label)
        return label

    return convert


def _to_number(cells: Sequence[LabelCell]) -> Convert:
    texts = [(where, text) for where, value in cells if _number(text := _text(value)) is not None]
    commas = [(where, text) for where, text in texts if "," in text]
    if commas and (all(_THOUSANDS.fullmatch(text) for _, text in commas) or any("." in text for _, text in texts)):
        where, text = commas[0]
        raise InputError(
            f"{where}: the comma in {text!r} could mark decimals or thousands. "
            "Write the labels with a decimal point and no thousands separator."
        )

    def convert(where: str, value: Any) -> float:
        if (text := _text(value)).lower() in _MISSING:
            raise _missing(where, text)
        if (number := _number(text)) is None:
            raise InputError(
                f"{where}: the label {text!r:.40} is not a number. Mend it or, if the labels are classes, "
                "give --problem=classification or --problem=multi_label."
            )
        return number

    return convert


def _to_class_list(cells: Sequence[LabelCell], names: Sequence[str]) -> Convert:
    """From lists, or from cells such as `a|b`. An empty one means that no class applies."""
    texts = {value.strip() for _, value in cells if isinstance(_listed(value), str)}
    mark = next((mark for mark in _SURE_MARKS if any(mark in text for text in texts)), None)
    mark = mark or next((mark for mark in _OTHER_MARKS if _joined_by(mark, texts, names)), ",")

    def items(value: Any) -> list[Any]:
        if isinstance(value := _listed(value), str):
            bare = value.strip()
            in_brackets = bare.startswith("[") and bare.endswith("]")  # a list of one, without quotes
            return [part for part in ([bare[1:-1]] if in_brackets else bare.split(mark)) if part.strip()]
        return value if isinstance(value, list) else [value] * (value is not None or not texts)

    lists = [items(value) for _, value in cells]
    if not (places := _places(lists, names)):
        return lambda where, value: list(dict.fromkeys(_class(where, item) for item in items(value)))
    size = len(places)
    log.info(
        f"The labels are lists of 0 and 1, so each place is a class: {', '.join(places):.200} (--labels names them)."
    )

    def convert(where: str, value: Any) -> list[str]:
        if len(own := items(value)) != size:
            raise InputError(f"{where}: the labels have {len(own)} places, but the other rows' have {size}. Mend them.")
        return from_indicators(where, dict(zip(places, own, strict=True)))

    return convert


def _places(lists: Sequence[Sequence[Any]], names: Sequence[str]) -> Sequence[str]:
    """The class of each place, if these are lists of 0 and 1. Where 0 and 1 are known classes, [0, 1] lists both."""
    if not is_multi_hot(lists):
        return ()
    size = Counter(map(len, filter(None, lists))).most_common(1)[0][0]
    if size == 2 < len(names) and {"0", "1"} <= set(names):
        return ()
    return names if len(names) == size else [str(place) for place in range(size)]


def is_multi_hot(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether they are 0s and 1s, and either all of one length or longer than a list of two classes could be."""
    lengths, marks = set(map(len, lists)), (_whole(_text(item)).lower() for own in lists for item in own)
    fits = max(lengths, default=0) > (1 if len(lengths) == 1 else 2)
    return fits and all(mark in ("0", "1", "true", "false") for mark in marks)


def _listed(value: Any) -> Any:
    """The list that a cell spells, with or without quotes and commas; or else the cell. `[URGENT]` is a name."""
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


def _joined_by(mark: str, labels: Collection[str], known: Collection[str] = ()) -> str | None:
    """A label whose parts are labels too. Around a mark that may be part of a name, all must be, or be numbers."""
    alone = {*labels, *known}
    for label in sorted(label for label in labels if mark in label and label not in known):
        parts = [part.strip() for part in label.split(mark)]
        found = [part in alone or (mark in " ," and all(map(str.isdecimal, parts))) for part in parts]
        if any(found) if mark in _SURE_MARKS else all(found):
            return label
    return None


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


def check_classes(
    source: str, labels: Iterable[str], rows: int, problem_was_given: bool, are_split: bool = False
) -> None:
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
    marks = "" if are_split else _SURE_MARKS + _OTHER_MARKS
    if joined := next(filter(None, (_joined_by(mark, counts) for mark in marks)), None):
        log.warning("%s: %r counts as one class. If it is several, give --problem=multi_label.", source, joined)
    for label in (label for label in counts if label.lower() in _NO_LABEL_MARKS and len(counts) > 2):
        if 2 * counts[label] <= statistics.median(count for other, count in counts.items() if other != label):
            log.warning(
                f"{source}: {label!r} is a class, with {counts[label]:,} of the rows. If it stands for no label, "
                f"give --ignore_labels='{label}'."
            )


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
