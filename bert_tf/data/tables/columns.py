"""Finds a table's text and label columns, from flags or from well-known names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bert_tf import InputError

# Names as `key` spells them.
PAIR_NAMES = {
    "text": ("textpair",),
    "texta": ("textb",),
    "text1": ("text2",),
    "sentence1": ("sentence2",),
    "sentencea": ("sentenceb",),
    "question1": ("question2",),
    "1string": ("2string",),
    "premise": ("hypothesis", "hypo"),
    "question": ("sentence", "context", "passage", "answer"),
    "query": ("passage", "document"),
    "reference": ("candidate",),
    "句子1": ("句子2",),
    "文本1": ("文本2",),
    "前提": ("假设",),
}
TEXT_NAMES = (
    *("text", "texta", "sentence", "review", "reviewtext", "comment", "commenttext", "content", "body", "message"),
    *("tweet", "document", "utterance", "question", "query", "文本", "句子", "评论", "内容", "正文"),
)
LABEL_NAMES = (
    *("label", "labels", "goldlabel", "class", "category", "categories", "score", "target", "sentiment", "rating"),
    *("tags", "intent", "topic", "isduplicate", "标签", "类别", "分类", "情感", "评分", "分数"),
)
ID_NAMES = ("id", "idx", "index", "编号", "序号")
_KNOWN = {*TEXT_NAMES, *LABEL_NAMES, *ID_NAMES, *PAIR_NAMES, *(name for names in PAIR_NAMES.values() for name in names)}
_UNNAMED = re.compile(r"(column|unnamed|indexlevel)\d+")  # a column without a name, as we and pandas call it
_ID_OF = re.compile(r"((?i:(^|[\W_])(q|p|s|doc|query|pair|gu|uu)?(id|idx|index)s?)|[a-z](Id|ID)|编号)[\W_]?\d*$")


@dataclass(frozen=True)
class Columns:
    """Each is a name, a number from 1, or None for the obvious column. An empty `text_pair` means no pair."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    trained: tuple[str, ...] = ()  # the training table's text columns, tried before well-known names

    def names(self) -> list[str]:
        given = (self.text, self.text_pair, *(self.label or "").split(","), *self.trained)
        return [name.strip() for name in given if name]

    def all_numbers(self) -> list[int]:
        """Returns the column numbers, or [] if any column is given by name."""
        given = [part for name in (self.text, self.text_pair, self.label) if name for part in name.split(",")]
        return list(map(int, given)) if all(part.strip().isdecimal() for part in given) else []


NO_FLAGS = Columns()


def key(name: str) -> str:
    """Returns a name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def is_known(name: str) -> bool:
    return key(name) in _KNOWN


def is_id(name: str) -> bool:
    """Whether a column numbers the rows or names something in them, as `qid1`, `doc_id` and `pairID` do."""
    return key(name) in ID_NAMES or bool(_UNNAMED.fullmatch(key(name)) or _ID_OF.search(name.strip()))


def find_column(names: Sequence[str], wanted: str | None) -> str | None:
    if wanted is None:
        return None
    wanted = wanted.strip()
    if wanted.isdecimal():  # never a name: in a file with no header, "1" may be the first row's label
        return names[int(wanted) - 1] if 0 < int(wanted) <= len(names) else None
    alike = [name for name in names if key(name) == key(wanted)]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def is_header(cells: list[str], numbers: Columns) -> bool:
    """Whether the first row is a header. Names are checked by role, since a class may be "question"."""
    after_index = cells[1:] if _UNNAMED.fullmatch(key(cells[0])) else cells
    if len(after_index) > 1 and after_index == list(map(str, range(len(after_index)))):
        return True  # as pandas heads a table without names
    text, label = (key(find_column(cells, number) or "") for number in (numbers.text, numbers.label))
    return text in (*TEXT_NAMES, *PAIR_NAMES) or label in LABEL_NAMES or key(cells[0]) in ID_NAMES


class Chooser:
    """Hands out a table's columns, each at most once."""

    def __init__(self, source: str, names: Sequence[str], header_is_certain: bool = True, hint: str = "") -> None:
        self._source, self._names, self._hint = source, list(names), hint
        self._free = list(names)
        self._header_is_certain = header_is_certain or any(map(is_known, names))

    @property
    def free(self) -> list[str]:
        return list(self._free)

    def find(self, wanted: str) -> str | None:
        return find_column(self._names, wanted)

    def as_flag(self, name: str) -> str:
        """Returns a flag value that finds this column. A name of digits would be taken for a number."""
        return str(self._names.index(name) + 1) if name.isdecimal() else name

    def named(self, wanted: str, flag: str) -> str:
        if (name := self.find(wanted)) is None:
            raise self._error(f"has no column {wanted!r}", flag)
        if name not in self._free:
            raise self._error(f"would use the column {name!r} twice", flag)
        self._header_is_certain |= not wanted.strip().isdecimal()
        return self._take(name)

    def known(self, names: Sequence[str]) -> str | None:
        """Takes the column called `names[0]`, or else the only one with any of `names`."""
        found = [name for name in self._free if key(name) in names]
        found = [name for name in found if key(name) == names[0]] or found
        return self._take(found[0]) if len(found) == 1 else None

    def first(self, names: Iterable[str]) -> str | None:
        """Takes the column that comes first in `names`."""
        return next(filter(None, (self.known([name]) for name in names)), None)

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        """Takes every column whose `key` fits the pattern."""
        return [self._take(name) for name in self.free if pattern.fullmatch(key(name))]

    def several(self, wanted: str | None) -> list[str]:
        """Splits a flag's value at commas, unless it is one column's name."""
        return [] if not wanted else [wanted] if self.find(wanted) == wanted else wanted.split(",")

    def only(self, role: str, flag: str) -> str:
        """Takes the last free column, ids aside. The header must be certain, or a data row could be lost."""
        left = [name for name in self._free if key(name) not in ID_NAMES and not _UNNAMED.fullmatch(key(name))]
        if not self._free and not self._hint:  # so no flag could name one
            shape = f"a header such as `{'text,text_pair' if 'pair' in flag else 'text,label'}`, and then the rows"
            raise InputError(f"{self._source} has no {role} column, only {self._names!r:.200}. It needs {shape}.")
        if len(left) != 1 or not self._header_is_certain:
            raise self._error(f"has no obvious {role} column", flag)
        return self._take(left[0])

    def texts(self, columns: Columns) -> tuple[str | None, str | None]:
        """Takes the text and pair columns, if flags or well-known names identify them."""
        if columns.trained and not (columns.text or columns.text_pair) and all(map(self.find, columns.trained)):
            columns = Columns(columns.trained[0], (*columns.trained, columns.text_pair)[1])
        text = self.named(columns.text, "--text_column") if columns.text else None
        pair = self.named(columns.text_pair, "--text_pair_column") if columns.text_pair else None
        for first in [text] if text else self._free.copy():
            seconds = PAIR_NAMES.get(key(first), ())
            if pair is None and columns.text_pair is None and seconds:
                pair = self.known(seconds)
            if pair and key(pair) in seconds:
                return text or self._take(first), pair
        return text or self.known(TEXT_NAMES), pair

    def id(self) -> str | None:
        return self.first(ID_NAMES)

    def unused(self) -> str:
        names = [f"{name!r:.30}" for name in self._free]
        return f"; unused: {', '.join(names[:12])}{f' and {len(names) - 12} more' * (len(names) > 12)}" if names else ""

    def describe(self, chosen: Mapping[str, str | None], more: str = "") -> str:
        return ", ".join(f"{field} from {name!r}" for field, name in chosen.items() if name) + more + self.unused()

    def _take(self, name: str) -> str:
        self._free.remove(name)
        return name

    def _error(self, fault: str, flag: str) -> InputError:
        names = ", ".join(repr(name if len(name) <= 30 else name[:27] + "...") for name in self._names[:30])
        hint = "" if self._header_is_certain else " If the file has no header, give every column by number, from 1."
        hint = hint or " A dotted name reaches into an object." * ("." in fault)
        advice = self._hint or (f"Choose one with {flag}.{hint}" if flag else "Rename one.")
        return InputError(f"{self._source} {fault}. Its columns are {names}. {advice}")
