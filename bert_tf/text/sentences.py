"""Splits English and Chinese text into sentences, however long its paragraphs are."""

from collections.abc import Iterable, Iterator

import sentencex

# The splitter's time grows with the square of a Chinese paragraph's length, so it sees this much new text at once.
WINDOW = 2000


def segment(text: str) -> list[str]:
    """Splits a short text. The English rules know Chinese punctuation too."""
    return list(sentencex.segment("en", text))


def split_sentences(pieces: Iterable[str], already_split: bool = False) -> Iterator[str]:
    """Splits a text that arrives in pieces. A piece that ends in LF ends a paragraph.

    With `already_split`, a paragraph is taken to be one sentence, unless it is longer than the window.
    """
    return filter(None, map(str.strip, _split(pieces, already_split)))


def _split(pieces: Iterable[str], already_split: bool) -> Iterator[str]:
    pending, keep_whole = "", already_split
    for piece in pieces:
        for start in range(0, len(piece), WINDOW):
            pending += piece[start : start + WINDOW]
            if pending.endswith("\n"):
                yield from [pending] if keep_whole else segment(pending)
                pending, keep_whole = "", already_split
            elif len(pending) >= WINDOW:
                keep_whole = False
                *finished, pending = segment(pending) or [""]  # the last sentence may go on
                yield from finished
                if len(pending) >= WINDOW:  # no punctuation: cut between words, if there are any
                    cut = pending.rfind(" ", -WINDOW // 2) + 1 or len(pending)
                    yield pending[:cut]
                    pending = pending[cut:]
    yield from segment(pending)
