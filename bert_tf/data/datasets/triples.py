"""A knowledge graph as text for a classifier, and its rankings, as in KG-BERT (Yao et al. 2019)."""

import itertools
import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf import InputError, files, log
from bert_tf.data.tables import delimited, tables
from bert_tf.progress import Progress
from bert_tf.tasks.examples import Row
from bert_tf.text.knowledge import Line, in_triple_order

_TRIES = 100  # for each false triple, since in a dense graph there may be none
_CANDIDATES_AT_ONCE = 200_000  # bounds the memory


class Triple(NamedTuple):
    head: str
    relation: str
    tail: str


Texts = dict[str, str]  # by name
Scorer = Callable[[Sequence[Triple]], Sequence[float]]  # the higher, the likelier


def read_triples(path: str, encoding: str | None) -> list[Triple]:
    """Reads true triples. A fourth cell, as in WN11 and FB13, may mark one as false."""
    triples, false = [], 0
    for where, cells in in_triple_order(_rows(path, encoding)):
        if len(cells) not in (3, 4) or not all(cells):
            raise InputError(f"{where} is {cells!r:.80}. Write a head, a relation and a tail, with tabs between.")
        if (label := cells[3] if cells[3:] else "1") not in ("1", "0", "-1"):
            raise InputError(f"{where}: the fourth cell is {label!r:.40}. Write 1 if true, 0 or -1 if false, or none.")
        if label == "1":
            triples.append(Triple(*cells[:3]))
        else:
            false += 1
    if false:
        log.info(f"{path}: left out {false:,} triples that are marked as false. Negatives are sampled instead.")
    if not triples:
        raise InputError(f"{path} holds no true triples. It should have one on each line.")
    return triples


def read_names(path: str, encoding: str | None) -> Texts:
    """Maps names to their texts. The file and each text are optional."""
    texts: Texts = {}
    for where, cells in _rows(path, encoding) if files.exists(path) else ():
        name, text = cells[0], "".join(cells[1:])
        if not name or len(cells) > 2:
            raise InputError(f"{where} is {cells!r:.80}. Write a name, a tab and its text.")
        if texts.setdefault(name, text) != text:
            raise InputError(f"{where}: an earlier line gives {name!r:.40} another text. Keep one.")
    return texts


def _rows(path: str, encoding: str | None) -> Iterator[Line]:
    """Yields (location, cells). There may be no header, so titles are not skipped."""
    source = tables.InputFile(path, encoding)
    lines = (line.removeprefix("\ufeff") for line in source.lines())  # where two files were joined
    for number, cells in delimited.read_records(path, lines, titles=False) if source.first or source.is_binary else ():
        if width := delimited.filled(cells):
            # Names must match across files, and macOS may store an accent apart.
            yield f"{path}, line {number}", [unicodedata.normalize("NFC", cell.strip()) for cell in cells[:width]]


class Graph:
    def __init__(self, train: list[Triple], held_out: list[Triple], entity_texts: Texts, relation_texts: Texts) -> None:
        self._train, self._known = set(train), {*train, *held_out}
        self._entities = sorted({name for triple in self._known for name in (triple.head, triple.tail)})
        self.relations = sorted({triple.relation for triple in self._known})
        self._entity_texts = _text_of_each("entity", self._entities, entity_texts)
        self._relation_texts = _text_of_each("relation", self.relations, relation_texts)
        self._head_counts = Counter((triple.head, triple.relation) for triple in train)
        self._tail_counts = Counter((triple.relation, triple.tail) for triple in train)

    def statement(self, triple: Triple) -> Row:
        """Returns the row for triple classification."""
        head, tail = self._entity_texts[triple.head], self._entity_texts[triple.tail]
        return {"text": f"{head} {self._relation_texts[triple.relation]}", "text_pair": tail}

    def ends(self, triple: Triple) -> Row:
        """Returns the row for relation prediction."""
        head, tail = self._entity_texts[triple.head], self._entity_texts[triple.tail]
        return {"text": head, "text_pair": tail, "label": triple.relation}

    def with_negatives(self, triples: Iterable[Triple], count: int, seed: int, training: bool) -> list[Row]:
        """Adds `count` negatives a triple, with another head or tail. Training filters only by training triples."""
        rng, true, rows = random.Random(seed), self._train if training else self._known, []
        for triple in triples:
            tries = (self._corrupted(triple, rng) for _ in range(_TRIES * count))
            false = itertools.islice((one for one in tries if one not in true), count)
            rows.append(self.statement(triple) | {"label": "true"})
            rows += (self.statement(one) | {"label": "false"} for one in false)
        return rows

    def _corrupted(self, triple: Triple, rng: random.Random) -> Triple:
        return triple._replace(**{rng.choice(("head", "tail")): rng.choice(self._entities)})

    def rank(self, triples: Sequence[Triple], score: Scorer, slots: Sequence[str]) -> dict[str, float]:
        """Returns filtered ranking metrics: other true triples do not compete. A tie counts as half a loss."""
        ranks, step = [], max(1, _CANDIDATES_AT_ONCE // len(self._entities))
        progress = Progress("ranking the test triples", len(triples))
        for first in range(0, len(triples), step):
            rankings = [self._candidates(triple, slot) for triple in triples[first : first + step] for slot in slots]
            distinct = list(dict.fromkeys(triple for ranking in rankings for triple in ranking))
            scores = dict(zip(distinct, score(distinct), strict=True))
            for ranking in rankings:
                true, *others = (scores[triple] for triple in ranking)
                ranks.append(1 + sum((other > true) + (other == true) / 2 for other in others))
            progress.update(first + step)
        found = np.array(ranks)
        hits = {f"hits_at_{n}": float((found <= n).mean()) for n in (1, 10)}
        return {"mean_rank": float(found.mean()), "mrr": float((1 / found).mean())} | hits

    def _candidates(self, triple: Triple, slot: str) -> list[Triple]:
        """Returns the triple, then the false ones that it is ranked among."""
        names = self.relations if slot == "relation" else self._entities
        candidates = (triple._replace(**{slot: name}) for name in names)
        return [triple, *(one for one in candidates if one not in self._known)]

    def by_frequency(self, triples: Sequence[Triple]) -> list[float]:
        """A baseline: how often training has this relation with this head, and with this tail."""
        heads, tails = self._head_counts, self._tail_counts
        return [(1 + heads[head, relation]) * (1 + tails[relation, tail]) for head, relation, tail in triples]


def _text_of_each(kind: str, names: list[str], given: Texts) -> Texts:
    if given and (missing := [name for name in names if not given.get(name)]):
        log.warning(
            f"{kind}2text.txt has no text for {len(missing):,} of {len(names):,} names, such as {missing[0]!r:.40}, "
            "so those stand for themselves. Spell each as the triples do, with a tab before its text."
        )
    return {name: given.get(name) or name.replace("_", " ") for name in names}
