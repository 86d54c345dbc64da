"""Reads the two entities of a row, and tokenizes its text with marker tokens around them."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf import InputError
from bert_tf.tasks.examples import Row
from bert_tf.tasks.spans import span
from bert_tf.text.base import BaseTokenizer, spaced

TAGS = ("<e1>", "</e1>", "<e2>", "</e2>")
_TAG = re.compile("|".join(TAGS))


class MarkedText(NamedTuple):
    text: str  # without tags
    edges: tuple[int, ...]  # where each of TAGS would stand, in code points

    def with_tags(self) -> str:
        text = self.text
        for edge, _, tag in sorted(zip(self.edges, (1, 0, 1, 0), TAGS, strict=True), reverse=True):  # ends go first
            text = text[:edge] + tag + text[edge:]
        return text


def marked_text(row: Row, where: str) -> MarkedText:
    """Reads the entities from the spans `e1` and `e2` or, only if the row has none, from the tags in its text."""
    if not isinstance(text := row.get("text"), str):
        raise InputError(f"{where}: a row needs the text field 'text', but it is {text!r:.40}.")
    if any(isinstance(row.get(name), list | tuple | np.ndarray | Mapping) for name in ("e1", "e2")):
        edges = tuple(edge for name in ("e1", "e2") for edge in span(row.get(name), text, f"{where}: {name}"))
    else:
        tags = list(_TAG.finditer(text))
        for tag in TAGS:
            if (count := text.count(tag)) != 1:
                raise InputError(
                    f"{where}: the text has {tag} {count} times. Mark the entities once each, as <e1>...</e1> and "
                    '<e2>...</e2>, or give their spans, as in "e1": [0, 4], "e2": [9, 15].'
                )
        places = {tag[0]: len(_TAG.sub("", text[: tag.start()])) for tag in tags}
        text, edges = _TAG.sub("", text), tuple(places[tag] for tag in TAGS)
    for name, (start, end) in ("e1", edges[:2]), ("e2", edges[2:]):
        if not text[start:end].strip():
            raise InputError(f"{where}: {name} is empty, or ends before it starts. Mark the entity's words.")
    return MarkedText(text, edges)


def choose_markers(tokenizer: BaseTokenizer) -> tuple[int, ...]:
    """Returns a token id for each of TAGS. No text tokenizes to these ids, since brackets are split off."""
    unused = [index for index, token in enumerate(tokenizer.vocabulary) if re.fullmatch(r"\[unused\d+]", token)]
    if len(unused) >= len(TAGS):
        return tuple(unused[: len(TAGS)])
    return tokenizer.mask_id, tokenizer.sep_id, tokenizer.cls_id, tokenizer.sep_id  # the two starts must differ


class MarkedIds(NamedTuple):
    ids: list[int]  # without [CLS] and [SEP]
    starts: list[int]  # the position of each entity's opening marker
    cut: bool
    entity_cut: bool


def mark(texts: Sequence[MarkedText], tokenizer: BaseTokenizer, markers: Sequence[int], room: int) -> list[MarkedIds]:
    """Tokenizes each stretch between entity edges as if it followed a space, and puts a marker at each edge."""
    stretches = (text[a:b] for text, edges in texts for a, b in itertools.pairwise([0, *sorted(edges), len(text)]))
    pieces, marked = iter(tokenizer.batch_ids(map(spaced, stretches))), []
    for _, edges in texts:
        ids, places = list(next(pieces)), [0] * len(TAGS)
        # Where edges meet, ends come before starts, and the shorter entity lies within the longer.
        for *_, tag in sorted((edges[tag], tag % 2 == 0, -edges[tag ^ 1], tag) for tag in range(len(TAGS))):
            places[tag] = len(ids)
            ids += [markers[tag], *next(pieces)]
        marked.append(_shortened(ids, places, room) if len(ids) > room else MarkedIds(ids, places[::2], False, False))
    return marked


def _shortened(ids: list[int], places: list[int], room: int) -> MarkedIds:
    """Truncates, keeping first the markers, then the entities, the text between them, and the nearest other text."""
    at = np.arange(len(ids))
    distance = np.abs(at[:, None] - places).min(1)
    in_entity = ((places[0] <= at) & (at <= places[1])) | ((places[2] <= at) & (at <= places[3]))
    outside = (at < min(places)) | (at > max(places))
    kept = np.sort(np.lexsort((distance, ~in_entity, outside))[:room])
    return MarkedIds([ids[i] for i in kept], kept.searchsorted(places[::2]).tolist(), True, in_entity.sum() > room)
