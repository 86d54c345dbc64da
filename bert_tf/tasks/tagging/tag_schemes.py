"""Reads entities from tags, and counts them as CoNLL's scorer, conlleval, does.

One rule reads every scheme. An entity continues where B or I is followed by I or E of the same type, and any other tag
but O begins a new one. So an I after O begins an entity, as in IOB1.
"""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.text.labels import class_names, find_label, plain_label

OUTSIDE = "O"
_TAG = re.compile(r"([BIESMLU])(?:[-_](.+))?")  # word segmentation has no types
_SUFFIXED = re.compile(r"(.+)[-_]([BIESMLU])")  # as in PER-B
_SYNONYMS = {"M": "I", "L": "E", "U": "S"}  # of BMES and BILOU

Tags = Sequence[str]


class Entity(NamedTuple):
    label: str
    first: int  # in words
    stop: int


def _match(tag: str) -> re.Match[str] | None:
    """Parses B-PER or PER-B. Group 1 is the letter, and group 2 the type."""
    suffixed = _SUFFIXED.fullmatch(tag)
    return _TAG.fullmatch(tag) or (suffixed and _TAG.fullmatch(f"{suffixed[2]}-{suffixed[1]}"))


def is_entity_tag(tag: str) -> bool:
    return tag == OUTSIDE or bool(_match(tag))


def marks_entities(labels: Iterable[str]) -> bool:
    """Whether most labels are entity tags such as B-PER, and not plain tags such as parts of speech."""
    matches = [_match(label) for label in set(labels) - {OUTSIDE}]
    typed = sum(bool(match and match[2]) for match in matches)
    return 2 * typed > len(matches) or (all(matches) and any(match and match[1] in "BI" for match in matches))


def spellings(counts: Mapping[str, int], labels: Sequence[str] = ()) -> dict[str, str]:
    """Maps each tag as written to its canonical spelling, which is one of `labels` if possible.

    Case is ignored in entity tags only, since a set of parts of speech can have both `N` and `n`.
    """
    capitals = {plain_label(tag).upper() for tag in labels or counts}
    has_types = any(match and match[2] for match in map(_match, capitals))
    if not (marks_entities(labels or counts) or (not labels and has_types and marks_entities(capitals))):
        names = class_names(counts, plain_label) | {plain_label(label): label for label in labels}
        return {tag: tag if tag in labels else names.get(plain_label(tag), names[tag]) for tag in counts}

    # A type has one spelling after every prefix, or B-PER and I-per would be two entities.
    types: collections.Counter[str] = collections.Counter()
    for tag, count in counts.items():
        types[_around_type(tag)[1]] += count
    known = {_around_type(label)[1] for label in labels}
    names = {written: find_label(written, known) or name for written, name in class_names(types).items()}

    def respelled(tag: str) -> str:
        before, written, after = _around_type(tag)
        return before + names[written] + after

    return {tag: find_label(tag, labels) or respelled(tag) for tag in counts}


def _around_type(tag: str) -> tuple[str, str, str]:
    """Splits a tag into (prefix, entity type, suffix), with the scheme's letter in upper case."""
    capitals, tag = plain_label(tag).upper(), plain_label(tag)
    if not _match(capitals) or len(tag) == 1:
        return (capitals, "", "") if is_entity_tag(capitals) else ("", tag, "")
    return (capitals[:2], tag[2:], "") if _TAG.fullmatch(capitals) else ("", tag[:-2], capitals[-2:])


def entities(tags: Tags) -> list[Entity]:
    found: list[Entity] = []
    is_open = False
    for index, tag in enumerate(tags):
        if not (match := _match(tag)):
            is_open = False
            continue
        prefix, label = _SYNONYMS.get(match[1], match[1]), match[2] or ""
        if is_open and prefix in "IE" and label == found[-1].label:
            found[-1] = found[-1]._replace(stop=index + 1)
        else:
            found.append(Entity(label, index, index + 1))
        is_open = prefix in "BI"
    return found


def scheme_name(sentences: Sequence[Tags]) -> str:
    """Guesses the scheme's name, for messages only."""
    prefixes = {match[1] for tags in sentences for tag in tags if (match := _match(tag))}
    for name, letters in (("BMES", "M"), ("BILOU", "LU"), ("BIOES", "ES")):
        if prefixes & set(letters):
            return name
    firsts = [match[1] for tags in sentences for entity in entities(tags) if (match := _match(tags[entity.first]))]
    return "IOB1" if firsts.count("I") > firsts.count("B") else "IOB2"


def as_iob2(tags: Tags) -> list[str]:
    converted = [OUTSIDE] * len(tags)
    for label, first, stop in entities(tags):
        converted[first:stop] = [f"{prefix}-{label}" if label else prefix for prefix in "B".ljust(stop - first, "I")]
    return converted


def counts(true: Sequence[Tags], predicted: Sequence[Tags], by_entity: bool) -> tuple[list[str], np.ndarray]:
    """Returns the types, and their correct, predicted and true counts [3, types], of entities or of words."""

    def spans(sentences: Sequence[Tags]) -> set[tuple[int, Entity]]:
        read = entities if by_entity else lambda tags: [Entity(tag, i, i + 1) for i, tag in enumerate(tags)]
        return {(number, entity) for number, tags in enumerate(sentences) for entity in read(tags)}

    wanted, found = spans(true), spans(predicted)
    tallies = [collections.Counter(entity.label for _, entity in group) for group in (wanted & found, found, wanted)]
    labels = sorted(tallies[1] | tallies[2])
    return labels, np.array([[tally[label] for label in labels] for tally in tallies], int)


def conll_text(words: Sequence[Sequence[str]], *columns: Sequence[Tags]) -> str:
    """Formats a line for each word and its tags. With the true and the predicted tags, this is conlleval's input.

    conlleval splits at any white space, and knows neither S nor M, so longer schemes are written as IOB2.
    """
    labels = {tag for column in columns for tags in column for tag in tags}
    if marks_entities(labels) and any(is_entity_tag(tag) and not re.match("O$|[BI](-|$)", tag) for tag in labels):
        columns = tuple([as_iob2(tags) for tags in column] for column in columns)
    return "".join(
        "".join(" ".join(re.sub(r"\s|^$", "_", cell) for cell in line) + "\n" for line in zip(*sentence, strict=True))
        + "\n"
        for sentence in zip(words, *columns, strict=True)
    )
