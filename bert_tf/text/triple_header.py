"""The optional header of a file of triples."""

import re
from collections.abc import Iterable, Iterator

from bert_tf.errors import InputError
from bert_tf.progress import log

Line = tuple[str, list[str]]  # where it is, and its cells

_ROLES = {  # in small letters, without spaces, marks or a last "id", "name" or "entity"
    **dict.fromkeys(("head", "subject", "source", "头实体", "主语"), 0),
    **dict.fromkeys(("relation", "rel", "predicate", "关系", "谓语"), 1),
    **dict.fromkeys(("tail", "object", "target", "尾实体", "宾语"), 2),
}


def in_triple_order(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines but the header, with the head, the relation and the tail first, in that order."""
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
