"""A knowledge graph's triples, as facts about words for K-BERT (Liu et al. 2020)."""

import collections
import dataclasses
import functools
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from bert_tf import InputError, files, log
from bert_tf.text.tokenizer import WordPieceTokenizer

FACTS_PER_WORD = 2
Ids = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Knowledge:
    text: str = dataclasses.field(repr=False)  # subject, predicate and object on each line, with tabs between

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(files.encode(self.text)).hexdigest()[:16]

    def __str__(self) -> str:
        return self.fingerprint

    @classmethod
    def read(cls, path: files.PathLike, encoding: str | None = None) -> Self:
        numbered = enumerate(files.read_lines(path, encoding), 1)
        rows = ((f"{path}, line {number}", _cells(line)) for number, line in numbered if line.strip())
        lines = []
        for where, cells in in_triple_order(rows):
            if len(cells) != 3 or not all(cells):
                raise InputError(f"{where}: write a subject, a predicate and an object, with tabs between.")
            lines.append("\t".join(cells) + "\n")
        if not lines:
            raise InputError(f"{path} is empty. It should have a triple on each line.")
        return cls("".join(lines))

    def matches(self, ids: Sequence[int], tokenizer: WordPieceTokenizer) -> Iterator[tuple[range, list[Ids]]]:
        """Yields the longest subjects that match whole words, from the left, each with its facts' ids."""
        facts, prefixes = _index(self, tokenizer)
        first = 0
        while first < len(ids):
            found, stop = range(first, first), first + 1
            while stop <= len(ids) and (words := tuple(ids[first:stop])) in prefixes:
                if words in facts and (stop == len(ids) or tokenizer.starts_word[ids[stop]]):
                    found = range(first, stop)
                stop += 1
            if found:
                yield found, facts[tuple(ids[first : found.stop])]
            first += max(1, len(found))


def _cells(line: str) -> list[str]:
    cells = (cell.strip() for cell in line.rstrip().split("\t"))
    return [cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"([^"]|"")*"', cell) else cell for cell in cells]


@functools.lru_cache(1)
def _index(knowledge: Knowledge, tokenizer: WordPieceTokenizer) -> tuple[dict[Ids, list[Ids]], set[Ids]]:
    """Returns each subject's first facts, and the set of all prefixes of subjects."""
    triples = [line.split("\t") for line in knowledge.text.split("\n")[:-1]]
    subjects = tokenizer.batch_ids(subject for subject, _, _ in triples)
    statements = tokenizer.batch_ids(f"{predicate} {thing}" for _, predicate, thing in triples)
    facts: dict[Ids, list[Ids]] = collections.defaultdict(list)
    for (text, _, _), subject, statement in zip(triples, subjects, statements, strict=True):
        # Nearly every Chinese character is a subject by itself, but in a text most are parts of other words.
        if len(text) > 1 and subject and statement and tokenizer.unk_id not in subject:
            kept = facts[tuple(subject)]
            if len(kept) < FACTS_PER_WORD and tuple(statement) not in kept:
                kept.append(tuple(statement))
    return dict(facts), {subject[:stop] for subject in facts for stop in range(1, len(subject) + 1)}


Line = tuple[str, list[str]]  # where it is, and its cells

_ROLES = {  # lower case, without spaces, punctuation or a final "id", "name" or "entity"
    **dict.fromkeys(("head", "subject", "source", "头实体", "主语"), 0),
    **dict.fromkeys(("relation", "rel", "predicate", "关系", "谓语"), 1),
    **dict.fromkeys(("tail", "object", "target", "尾实体", "宾语"), 2),
}


def in_triple_order(lines: Iterable[Line]) -> Iterator[Line]:
    """Drops the header, and reorders each line's cells as head, relation, tail and the rest."""
    header, order = None, [0, 1, 2]
    for number, (where, cells) in enumerate(lines):
        if number == 0 and len(set(roles := list(map(_role, cells))) - {-1}) > 1:
            if sorted(roles[:3]) != [0, 1, 2]:
                raise InputError(
                    f"{where} looks like a header: {cells!r:.80}. Put the triple in the first three columns, under "
                    "a header with the names head, relation and tail."
                )
            header, order = cells, [roles.index(role) for role in range(3)]
            log.info(f"{where}: read as a header; {', '.join(cells[i] for i in order)} are head, relation and tail.")
        elif cells != header:  # joined files repeat it
            yield where, [*(cells[index] for index in order), *cells[3:]] if len(cells) >= 3 else cells


def _role(cell: str) -> int:
    return _ROLES.get(re.sub(r"[\W_]|(id|name|entity)$", "", cell.casefold()), -1)
