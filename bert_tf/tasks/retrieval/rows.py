"""The kinds of rows that embeddings are trained and scored on. A set of rows is all of one kind.

    matching pairs   text, text_pair, and perhaps `negative`: a text or a list of texts
    graded pairs     text, text_pair, and a `label` that is higher for a better match
    labelled texts   text, label

Readers may add these fields:

    is_query            to graded pairs: the first text is a query and the second a document, rather than its like
    corpus, relevance   to matching pairs: all the documents to search, and this match's gain in nDCG
    passage, document   to pairs that were cut from a plain document: the whole passage, and the document's number
"""

import dataclasses
import math
import numbers
from collections import Counter
from collections.abc import Sequence

from bert_tf import InputError
from bert_tf.tasks.classification.classes import label_text
from bert_tf.tasks.examples import Row, text_field
from bert_tf.text.labels import class_names, log_spellings


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """The documents that a set's queries search. All of its rows share one."""

    texts: tuple[str, ...]

    def __repr__(self) -> str:
        return f"{len(self.texts):,} documents"


def are_pairs(rows: Sequence[Row]) -> bool:
    return any(row.get("text_pair") is not None for row in rows)


def are_symmetric(rows: Sequence[Row]) -> bool:
    """Whether texts are compared with their like, rather than queries with documents."""
    return not are_pairs(rows) or (bool(grades_of(rows)) and not any(row.get("is_query") for row in rows))


def grades_of(rows: Sequence[Row]) -> list[float]:
    """Returns each row's grade, or nothing if the rows are not graded pairs."""
    if not are_pairs(rows) or all(row.get("label") is None for row in rows):
        return []
    for number, row in enumerate(rows, 1):
        if not isinstance(label := row.get("label"), numbers.Real) or not math.isfinite(label) or row.get("negative"):
            raise InputError(
                f"Row {number} is one of the graded pairs. It needs a number as its label, and no negative."
            )
    return [float(row["label"]) for row in rows]


def labels_of(rows: Sequence[Row]) -> list[str]:
    """Returns each row's label, with one spelling for each class, or nothing if the rows are pairs."""
    names = class_names(Counter(written := _written_labels(rows)))
    return [names[label] for label in written]


def groups_of(rows: Sequence[Row]) -> list[list[str]]:
    """Returns each row's text and, if the rows are pairs, its second text and its negatives."""
    names, groups = ("text", "text_pair") if are_pairs(rows) else ("text",), []
    for number, row in enumerate(rows, 1):
        given = row.get("negative")
        negatives = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
        if not all(isinstance(text, str) for text in negatives):
            raise InputError(f"Row {number} has the negative {given!r:.60}. Give a text, or a list of texts.")
        groups.append([*(text_field(row, name, number) for name in names), *filter(str.strip, negatives)])
    return groups


def check_can_train(rows: Sequence[Row]) -> None:
    if grades := grades_of(rows):
        if len(set(grades)) < 2:
            raise InputError("All pairs have one grade, so none is a better match than another. Add others.")
        return
    labels = labels_of(rows)
    log_spellings(dict(zip(_written_labels(rows), labels, strict=True)))
    if len({row.get("passage") for row in rows} - {None}) == 1:
        raise InputError("The text makes only one passage, so none is a negative. Add more text.")
    if len(set(labels or (text for texts in groups_of(rows) for text in texts[1:]))) < 2:
        raise InputError(f"All rows have one {'label' if labels else 'match'}, so none is a negative. Add others.")
    if len(set(labels)) == len(rows):
        raise InputError("No two rows share a label, so no text has a match. Are the labels the right column?")


def _written_labels(rows: Sequence[Row]) -> list[str]:
    if are_pairs(rows):
        return []
    if odd := next((n for n, row in enumerate(rows, 1) if row.get("label") is None or row.get("negative")), None):
        raise InputError(f"Row {odd} needs a 'text_pair' that matches its text, or else a 'label' and no negative.")
    return [label_text(row["label"], number) for number, row in enumerate(rows, 1)]
