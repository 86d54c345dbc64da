"""BERT's steps before WordPiece: clean the text, fold case and accents, and split it into words.

The `tokenizers` library's BertNormalizer is close, but it drops private-use characters, misses the final sigma and
has Unicode tables of its own. These steps use Python's tables, as the original does, and `str.translate` keeps
the loop over characters in C.
"""

import itertools
import re
import string
import unicodedata
from collections.abc import Callable

import numpy as np

# Stands in for half of a surrogate pair, which cannot be passed to Rust or written to a file. It is free for this
# because the text's own U+FFFD is dropped.
UNREADABLE = "\ufffd"

# The CJK ideograph blocks as of 2018. Kana and Hangul are not among them.
_IDEOGRAPH = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_STRIPPED_ACCENT = 255  # in place of a width: yields nothing, but belongs to the letter before it


class Normalizer:
    def __init__(self, do_lower_case: bool, strip_accents: bool | None = None, split_chinese: bool = True) -> None:
        self.do_lower_case = do_lower_case
        self.strip_accents = do_lower_case if strip_accents is None else strip_accents
        self.split_chinese = split_chinese
        self._cleaned, self._separated, self._widths = _Table(self._clean), _Table(self._separate), _Table(self._width)

    def normalize(self, text: str) -> str:
        """Returns the normalized words, with one or more spaces between them."""
        text = text.translate(self._cleaned)
        if self.do_lower_case:
            text = text.lower()
        if self.strip_accents:
            text = _decomposed(text)
        # Punctuation comes last because NFD can produce it: "≠" is "=" and a stroke.
        return text.translate(self._separated)

    def words(self, text: str) -> list[str]:
        return self.normalize(text).split()

    def spans(self, text: str, lengths: np.ndarray) -> list[tuple[int, int]]:
        """Cuts `"".join(words(text))` into pieces of these lengths, and returns each piece's span in `text`."""
        widths = np.frombuffer(text.translate(self._widths).encode("latin-1"), np.uint8)
        kept = np.flatnonzero(widths != _STRIPPED_ACCENT)
        starts, ends = kept.repeat(widths[kept]), np.append(kept, len(text))[1:].repeat(widths[kept])
        stops = lengths.cumsum()
        return list(zip(starts[stops - lengths].tolist(), ends[stops - 1].tolist(), strict=True))

    def word_spans(self, text: str) -> list[tuple[int, int]]:
        return self.spans(text, np.array(list(map(len, self.words(text))), np.intp))

    def _clean(self, character: str) -> str:
        category = unicodedata.category(character)
        if character in "\t\n\r" or category.startswith("Z"):
            return " "
        if category in ("Cc", "Cf") or character == "\ufffd":
            return ""
        if category == "Cs":
            return UNREADABLE
        if self.split_chinese and _IDEOGRAPH.match(character):
            return f" {character} "
        return character

    def _separate(self, character: str) -> str:
        if self._is_stripped(character):
            return ""
        # To Unicode "$", "+" and "^" are symbols, but BERT counts them as punctuation.
        if character in string.punctuation or unicodedata.category(character).startswith("P"):
            return f" {character} "
        return character

    def _width(self, character: str) -> str:
        """Returns, as a byte, how many characters this one becomes. That does not depend on its neighbours."""
        width = len("".join(self.words(character)))
        return chr(_STRIPPED_ACCENT if not width and self._is_stripped(character) else width)

    def _is_stripped(self, character: str) -> bool:
        return self.strip_accents and unicodedata.category(character) == "Mn"


def without_surrogates(text: str) -> str:
    return re.sub("[\ud800-\udfff]", UNREADABLE, text)


class _Table(dict[int, str | None]):
    """A table for `str.translate` that applies its rule to a character when it first meets it."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code_point: int) -> str | None:
        self[code_point] = replacement = self._rule(chr(code_point)) or None
        return replacement


_DECOMPOSITIONS = _Table(lambda character: unicodedata.normalize("NFD", character))


def _decomposed(text: str) -> str:
    """Returns the NFD form. `unicodedata.normalize` takes quadratic time on a long run of combining marks."""
    if unicodedata.is_normalized("NFD", text):
        return text
    if unicodedata.is_normalized("NFD", text := text.translate(_DECOMPOSITIONS)):
        return text
    runs = itertools.groupby(text, lambda character: unicodedata.combining(character) > 0)
    return "".join(character for _, run in runs for character in sorted(run, key=unicodedata.combining))
