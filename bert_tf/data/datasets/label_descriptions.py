"""Reads --label_descriptions: a table, a JSON object, or the descriptions themselves."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bert_tf import InputError, files
from bert_tf.data.tables import tables
from bert_tf.data.tables.cells import text_cell
from bert_tf.data.tables.columns import LABEL_NAMES, NO_FLAGS, key
from bert_tf.data.tables.options import TableOptions

_NAME_COLUMNS = (*LABEL_NAMES, "name", "名称")
_DESCRIPTION_COLUMNS = ("description", "descriptions", "definition", "text", "描述", "说明")


def read(given: files.PathLike | Mapping[str, str], labels: Sequence[str], options: TableOptions) -> dict[str, str]:
    """Returns the description of each class, by its label. Several descriptions of one class are joined."""
    if isinstance(given, Mapping):
        return _joined(given.items(), "label_descriptions")
    path = os.path.expanduser(given)
    is_like_a_path = tables.suffix(path) in (*tables.SUFFIXES, ".txt") and not re.search("[=,，]", path)
    if isinstance(given, os.PathLike) or is_like_a_path or os.path.isfile(path):
        return _joined(_from_file(path, options), path)
    return _joined(_from_flag(given, labels), "--label_descriptions")


def _from_flag(text: str, labels: Sequence[str]) -> Iterable[tuple[str, str]]:
    """A comma or a semicolon ends a description only if a name and "=" follow it, or a known label and a colon."""
    by_colon = f"|({'|'.join(map(re.escape, labels))})\\s*[:：]" if labels else ""
    starts = list(re.finditer(rf"(?:^|[,;，；])\s*(?:([^,;，；=＝]+)[=＝]{by_colon})", text, re.IGNORECASE))
    if starts and not starts[0].start():
        ends = [*(start.start() for start in starts[1:]), len(text)]
        return [(start[1] or start[2], text[start.end() : end]) for start, end in zip(starts, ends, strict=True)]
    if len(descriptions := next(csv.reader([text], skipinitialspace=True))) != len(labels):
        raise InputError(
            f"--label_descriptions is no file, and it lists {len(descriptions)} descriptions for {len(labels)} "
            "--labels. Name a table with the columns `label` and `description`, or write NAME=TEXT,NAME=TEXT."
        )
    return zip(labels, descriptions, strict=True)


def _from_file(path: str, options: TableOptions) -> Iterable[tuple[Any, Any]]:
    source = tables.InputFile(path, options.encoding)
    if source.suffix == ".json" and source.first.lstrip().startswith("{"):
        try:
            return json.loads("".join(source.lines())).items()
        except ValueError as error:
            raise InputError(f"{path} is not one JSON object of labels and descriptions: {error}.") from error
    table = source.table(NO_FLAGS)
    names, texts = ([c for c in table.columns if key(c) in known] for known in (_NAME_COLUMNS, _DESCRIPTION_COLUMNS))
    if not (names and texts):
        raise InputError(f"{path} has the columns {table.columns[:10]}. Give it the header `label,description`.")
    cells = [(table.where(number), row) for number, row in table]
    return [(text_cell(row, names[0], where), text_cell(row, texts[0], where)) for where, row in cells]


def _joined(pairs: Iterable[tuple[Any, Any]], source: str) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    for name, text in pairs:
        if not (label := str(name).strip()) or not isinstance(text, str):
            raise InputError(f"{source} describes {label!r} as {text!r:.60}. Give each description a label and a text.")
        descriptions[label] = f"{descriptions.get(label, '')} {text.strip()}".strip()
    if not descriptions:
        raise InputError(f"{source} has no descriptions. Give a label and a description for each class.")
    return descriptions
