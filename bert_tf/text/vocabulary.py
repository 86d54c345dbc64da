"""The vocab.txt format: one entry per line, whose id is its line number from 0."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.files import limits

PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
SPECIAL = {"cls_token": CLS, "sep_token": SEP, "unk_token": UNK, "pad_token": PAD, "mask_token": MASK}
CONTINUATION = "##"  # starts a piece that is not the first of its word
CASED = "[cased]"  # an entry that marks a cased vocabulary, if it has too few capitals to show that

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


def as_text(tokens: Sequence[str]) -> str:
    # An empty entry is spelled as in the Chinese vocabulary, so that it cannot pass for a stray blank line.
    return "".join((token or "\u2028") + "\n" for token in tokens)


def write_vocabulary(path: files.PathLike, tokens: Sequence[str]) -> None:
    files.write_text(path, as_text(tokens))


def looks_cased(tokens: Sequence[str]) -> bool:
    """Whether the vocabulary was learned from text with its capitals.

    Over a quarter of the entries in BERT's cased vocabulary have one. The margin is for an uncased vocabulary to
    which someone has added a few names by hand.
    """
    with_case = [token for token in tokens if token.lower() != token.upper() and not _MARKER.fullmatch(token)]
    return CASED in tokens or sum(token != token.lower() for token in with_case) > 0.02 * len(with_case)


def fingerprint(tokens: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(tokens)).encode()).hexdigest()


def summary(tokens: Sequence[str]) -> dict[str, Any]:
    """Returns what a model folder records of its vocabulary. `unused` has the id ranges of [unusedN] entries."""
    unused = {index for index, token in enumerate(tokens) if re.fullmatch(r"\[unused\d+]", token)}
    firsts, lasts = (sorted(index for index in unused if index + step not in unused) for step in (-1, 1))
    runs = [[first, last] for first, last in zip(firsts, lasts, strict=True)]
    return {"size": len(tokens), "unused": runs, "sha256": _fingerprint_without(tokens, runs)}


def fits_summary(tokens: Sequence[str], recorded: dict[str, Any]) -> bool:
    """Whether `tokens` is the recorded vocabulary, but for replaced [unusedN] entries and appended ones."""
    return _fingerprint_without(tokens[: recorded["size"]], recorded["unused"]) == recorded["sha256"]


def _fingerprint_without(tokens: Sequence[str], runs: list[list[int]]) -> str:
    skipped = {index for run in runs if run for index in range(max(0, run[0]), min(run[-1] + 1, len(tokens)))}
    return fingerprint(["" if index in skipped else token.strip() for index, token in enumerate(tokens)])
