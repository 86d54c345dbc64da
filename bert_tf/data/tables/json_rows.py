"""JSON Lines, or a JSON array of objects, to rows with their line numbers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bert_tf import InputError, files
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Numbered, Row
from bert_tf.files import limits

_FIX = "Write one whole object a line, or one array of objects."


def from_lines(path: str, lines: Iterator[str], bad_rows: BadRows) -> Iterator[Numbered]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            limits.check(len(line), limits.LINE, f"{path}, line {number}: the row", "Split its text.")
            with bad_rows.noted(number):
                with files.json_errors(path, _FIX, number):
                    item = json.loads(line.rstrip())
                yield number, _object(path, number, item)


def from_array(path: str, lines: Iterator[str], bad_rows: BadRows) -> Iterator[Numbered]:
    text = limits.joined(lines, limits.DOCUMENT, path, "Save it as JSON Lines, which streams.")
    with files.json_errors(path, _FIX):
        count = len(json.loads(text))
    # The array is valid. A second pass finds the line of each item.
    decoder, gap = json.JSONDecoder(), re.compile(r"[^\s,]")
    number, counted, end = 1, 0, text.index("[") + 1
    for _ in range(count):
        start = next(gap.finditer(text, end)).start()
        item, end = decoder.raw_decode(text, start)
        number, counted = number + text.count("\n", counted, start), start
        with bad_rows.noted(number):
            yield number, _object(path, number, item)


def _object(path: str, number: int, item: Any) -> Row:
    if isinstance(item, list) and list(map(type, item)) == [str, dict]:  # as spaCy's examples are written
        return {"text": item[0]} | item[1]
    if not isinstance(item, dict):
        raise InputError(f'{path}, line {number}: a row should be an object like {{"text": "..."}}, not {item!r:.40}.')
    return item
