"""Tells when two spellings of a label are one class."""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from bert_tf import InputError, log

# Controls, the soft hyphen, zero-width characters, marks of direction and the byte-order mark.
_INVISIBLE = r"\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff"


@functools.lru_cache(maxsize=1 << 16)
def label_key(label: str) -> str:
    """Returns a key that ignores case, width, invisible characters and a final full stop."""
    return re.sub(r"(?<=[^\W\d])[.。]$", "", plain_label(label).casefold())


@functools.lru_cache(maxsize=1 << 16)
def plain_label(label: str) -> str:
    """Drops invisible characters, and normalizes widths and spaces. Full NFKC would also turn m² into m2."""
    visible = re.sub(rf"[{_INVISIBLE}\ufe00-\ufe0f]", "", label)  # the last say how to draw an emoji
    usual = re.sub(r"[\uff00-\uffef]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), visible)
    return " ".join(unicodedata.normalize("NFC", usual).split())


def whole_number(label: str) -> str:
    """Returns `1` for pandas' `1.0` or NumPy's `1.000e+00`. Other labels are unchanged."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", label)


@functools.lru_cache(maxsize=1 << 16)
def number_key(label: str) -> str:
    return whole_number(label_key(label))


def find_label(label: str, labels: Collection[str]) -> str | None:
    """Returns the closest spelling of `label` in `labels`, or None if none fits or several fit equally."""
    if label in labels:
        return label
    for key in (plain_label, label_key, number_key):
        wanted = key(label)
        if len(found := [known for known in labels if key(known) == wanted]) > 1:
            return None
        # 1 and 1.0 are one number, but 250.0 and 250.00 are two codes.
        if found and (key is not number_key or wanted in (label_key(label), label_key(found[0]))):
            return found[0]
    return None


def grouped(labels: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for label in labels:
        groups[key(label)].append(label)
    return groups


def class_names(counts: Mapping[str, int], key: Callable[[str], str] = label_key) -> dict[str, str]:
    """Maps each spelling to its class's name: the commonest spelling that has no invisible character.

    If every spelling has one, any inside a word are kept: Persian spelling needs them, and so do some emoji.
    """
    names: dict[str, str] = {}
    for shared, group in grouped(counts, key).items():
        best = min(group, key=lambda label: (not label.isprintable(), -counts[label], label != shared, label))
        names |= dict.fromkeys(group, re.sub(rf"^[\s{_INVISIBLE}]+|[\s{_INVISIBLE}]+$", "", best) or best)
    return names


def log_spellings(names: Mapping[str, str]) -> None:
    if changes := sorted(f"{label!r} as {name!r}" for label, name in names.items() if label != name):
        more = f", and {len(changes) - 10:,} more" * (len(changes) > 10)
        log.info(f"Some labels are other spellings of a class. Read {', '.join(changes[:10])}{more}.")


def refuse_doubtful_numbers(labels: Sequence[str]) -> None:
    """Refuses `250.0` with `250.00` as ambiguous, unless other labels are codes such as E8 or 401.9."""
    groups = grouped(labels, number_key)
    has_codes = any(re.search(r"\d", key) and not re.fullmatch(r"-?\d+", key) for key in groups)
    ambiguous = (group for group in groups.values() if len(set(map(label_key, group))) > 1)
    if not has_codes and (twins := next(ambiguous, None)):
        merged = (key if len(group) > 1 else group[0] for key, group in groups.items())
        raise InputError(
            f"The labels {' and '.join(map(repr, twins))} could be one number, or different codes. For one class, "
            f"spell them alike, or give --labels={','.join(merged)}. "
            f"To keep them apart, give --labels={','.join(labels)}."
        )
