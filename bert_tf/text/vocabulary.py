"""The vocab.txt format: an entry a line, and the line's number, from 0, is its id."""

import hashlib
import json
import re
from collections.abc import Sequence

from bert_tf import InputError, files, log
from bert_tf.files import limits

PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
CONTINUATION = "##"  # starts a piece that is not the first of its word

_MARKER = re.compile(r"\[.+\]|<.+>")  # [CLS], [unused7], <S>
_BLANK = " \t"  # not str.isspace(): a line holding U+2028 is an entry of the Chinese vocabulary


def read_vocabulary(path: files.PathLike) -> list[str]:
    text = files.read_text(path)
    limits.check(text.count("\n"), limits.VOCABULARY, str(path), "Check that it is the model's vocab.txt.", "lines")
    lines = text.split("\n")
    while lines and not lines[-1].strip(_BLANK):
        lines.pop()
    tokens = [line.strip() for line in lines]
    check_vocabulary(tokens, str(path))
    if blank := [number for number, line in enumerate(lines, 1) if not line.strip(_BLANK)]:
        log.warning(
            f"{path}, line {blank[0]}: a blank line takes an id, and so moves every later entry. "
            "Delete it, unless the model was trained with it."
        )
    return tokens


def check_vocabulary(tokens: Sequence[str], name: str) -> None:
    if missing := [token for token in (UNK, CLS, SEP) if token not in tokens]:
        raise InputError(
            f"{name} is not a BERT vocabulary: it lacks {', '.join(missing)}. Use the vocab.txt that came with the "
            "model, which has one entry a line and nothing else, or make one with `bert-tf vocab`."
        )


def write_vocabulary(path: files.PathLike, tokens: Sequence[str]) -> None:
    # An empty entry is spelled as in the Chinese vocabulary, so that it cannot pass for a stray blank line.
    files.write_text(path, "".join((token or "\u2028") + "\n" for token in tokens))


def looks_cased(tokens: Sequence[str]) -> bool:
    """Whether the vocabulary was learned from text with its capitals.

    Over a quarter of the entries in BERT's cased vocabulary have one. The margin is for an uncased vocabulary to
    which someone has added a few names by hand.
    """
    with_case = [token for token in tokens if token.lower() != token.upper() and not _MARKER.fullmatch(token)]
    return sum(token != token.lower() for token in with_case) > 0.02 * len(with_case)


def fingerprint(tokens: Sequence[str]) -> str:
    """Equal for two vocabularies just when each id has the same entry, however their files were saved."""
    return hashlib.sha256(json.dumps(list(tokens)).encode()).hexdigest()
