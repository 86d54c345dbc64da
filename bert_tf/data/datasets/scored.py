"""The candidates and references that `score` compares, from a text a line or from a table's column."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf import InputError
from bert_tf.data.tables import tables
from bert_tf.data.tables.cells import text_cell
from bert_tf.data.tables.columns import ID_NAMES, TEXT_NAMES, Columns, key

# Names as `key` spells them. Each role has its own, so that one table can be given for both.
_CANDIDATE_NAMES = ("candidate", "candidates", "hypothesis", "prediction", "output", "译文")
_REFERENCE_NAMES = ("reference", "references", "target", "参考译文")


def read_cases(paths: Sequence[str], encoding: str | None) -> Iterator[tuple[str, list[str]]]:
    """Yields (candidate, references), from the first file and the others. Drops trailing blank lines."""
    columns = (_texts(path, encoding, _REFERENCE_NAMES if i else _CANDIDATE_NAMES) for i, path in enumerate(paths))
    last = 0
    for number, lines in enumerate(itertools.zip_longest(*columns), 1):
        texts = [(line or "").strip() for line in lines]
        if not any(texts):
            continue
        if None in lines:
            longer = next(path for path, text in zip(paths, texts, strict=True) if text)
            raise InputError(
                f"{longer} has a text on line {number:,}, but {paths[lines.index(None)]} ends before that. "
                "Every file needs a line for each candidate; a blank line stands for a missing text."
            )
        yield from itertools.repeat(("", [""] * (len(paths) - 1)), number - last - 1)
        yield texts[0], texts[1:]
        last = number
    if not last:
        raise InputError(f"{paths[0]} and its references are empty. Give each a text a line.")


def of_frames(candidates: Any, references: Any) -> tuple[Any, Any]:
    """Converts DataFrames, choosing columns as in a file. If none is named as a reference, all are references."""
    if hasattr(candidates, "columns"):
        candidates = list(_texts(tables.InMemory("candidates", candidates.to_dict("records")), None, _CANDIDATE_NAMES))
    if hasattr(references, "columns"):
        table = tables.InMemory("references", references.to_dict("records")).table()
        names = [name for name in table.columns if key(name).rstrip("0123456789") in _REFERENCE_NAMES]
        names = names or [name for name in table.columns if key(name) not in (*ID_NAMES, *_CANDIDATE_NAMES)]
        references = [[row[name] for name in names if row[name] is not None] for _, row in table]
    return candidates, references


def _texts(path: tables.Source, encoding: str | None, names: Sequence[str]) -> Iterator[str]:
    source = tables.InputFile.of(path, encoding)
    if not source.is_table:
        return source.lines()
    table = source.table()
    table.keeps_empty_rows = True
    chooser = table.chooser(Columns())
    # In a file, a lone column's name may be its first text.
    lone = table.columns[0] if isinstance(source, tables.InMemory) and len(table.columns) == 1 else None
    if not (column := chooser.first(names) or chooser.known(TEXT_NAMES) or lone):
        raise InputError(
            f"{source.path} has no column {names[0]!r} or 'text'. Its columns are {table.columns!r:.200}. Rename one "
            "or, if the file has a text a line and no header, give it a name that ends in .txt."
        )
    return ("" if row.get(column, "") is None else text_cell(row, column, table.where(n)) for n, row in table)
