"""Reads spans of a text, whose offsets another program may have counted differently."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import InputError

# The widths of a character beyond U+FFFF, such as an emoji, and of a line end. The first is 2 in JavaScript and Java,
# in which most labelling tools are written. The second is 2 if the text had CRLF, which is read as LF.
_WIDTHS = ((1, 1), (2, 1), (1, 2), (2, 2))


def readings(text: str, offsets: Sequence[int]) -> Iterator[list[int]]:
    """Yields the Python indices that the offsets may mean, likeliest first. None lies outside the text."""
    for wide, line_end in _WIDTHS:
        places = _places(text, wide, line_end)
        if all(offset in places for offset in offsets):
            yield [places[offset] for offset in offsets]


@functools.lru_cache(len(_WIDTHS))  # a long text has many spans
def _places(text: str, wide: int, line_end: int) -> dict[int, int]:
    widths = (wide if character > "\uffff" else line_end if character == "\n" else 1 for character in text)
    return {offset: place for place, offset in enumerate(itertools.accumulate(widths, initial=0))}


def span(value: Any, items: Sequence[str], where: str) -> tuple[int, int]:
    """Checks and returns a span, given as [start, end] or as a tagger's entity. `items` are characters or words."""
    given = [value.get("start"), value.get("end")] if isinstance(value, Mapping) else value
    edges = list(given) if isinstance(given, list | tuple | np.ndarray) else []
    are_numbers = len(edges) == 2 and all(isinstance(edge, int | np.integer) for edge in edges)
    claimed = value.get("text") if isinstance(value, Mapping) else None
    if are_numbers and isinstance(claimed, str) and isinstance(items, str) and items[slice(*edges)] != claimed:
        fitting = [pair for pair in readings(items, edges) if _is_same(claimed, items[slice(*pair)])]
        edges = min(fitting, key=lambda pair: items[slice(*pair)] != claimed, default=edges)
    if not are_numbers or not 0 <= edges[0] < edges[1] <= len(items):
        raise InputError(f"{where} is {value!r:.60}. Give [start, end], from 0 to {len(items)}, the end exclusive.")
    found = items[edges[0] : edges[1]]
    if isinstance(claimed, str) and not _is_same(claimed, "".join(found)):
        raise InputError(f"{where} should be {claimed!r}, but its span holds {found!r}. Fix it; the end is exclusive.")
    return int(edges[0]), int(edges[1])


def _is_same(one: str, other: str) -> bool:
    return "".join(one.casefold().split()) == "".join(other.casefold().split())
