"""Reads a table to train embeddings on: texts with positives and perhaps hard negatives, or with labels."""

import dataclasses
import re
from collections.abc import Sequence

from bert_tf import InputError, log
from bert_tf.data.datasets import labelled, labels
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.cells import Row, id_field, structured, text_fields, whole
from bert_tf.data.tables.columns import LABEL_NAMES, Chooser, Columns, key
from bert_tf.data.tables.tables import InputFile
from bert_tf.text.labels import label_key

# Names as `key` spells them.
_QUERY_NAMES = ("text", "anchor", "query", "question", "查询", "问题")
_MATCH_NAMES = ("textpair", "positive", "pos", "passage", "context", "document", "answer", "正例", "段落", "答案")
_NEGATIVE = re.compile(r"((hard)?neg(atives?)?|负例)\d*")
_NO_PAIRS = "has no pairs. Add a row for each."


class PairReader(Reader):
    """Dictionaries are always read as a table, since negatives go by many names."""

    tuple_fields = (("text", "text_pair"), ("text", "text_pair", "negative"))

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        columns, ignored = self.options.columns, self.options.ignore_labels
        table = source.table(columns)
        is_decided = columns.all_numbers() or (columns.label and not columns.text_pair)
        text, match = (None, None) if is_decided else _texts(Chooser(table.path, table.columns), columns)
        if not (match or columns.text_pair):
            columns = dataclasses.replace(columns, text_pair="")
            if not (columns.label or any(key(name) in LABEL_NAMES for name in table.columns)):
                raise InputError(
                    f"{table.path} has neither an obvious match for each text nor a label. Its columns are "
                    f"{table.columns!r:.200}. Name them with --text_column, and --text_pair_column or --label_column."
                )
            return labelled.from_table(table, columns, "classification", True, ignored).rows

        chooser = table.chooser(columns)
        match = chooser.named(columns.text_pair or chooser.as_flag(str(match)), "--text_pair_column")
        negatives = [chooser.named(n, "") for n in table.columns if n != match and _NEGATIVE.fullmatch(key(n))]
        text = columns.text or (text and chooser.as_flag(text))
        text = chooser.named(text, "--text_column") if text else chooser.only("text", "--text_column")
        label = chooser.named(columns.label, "--label_column") if columns.label else None
        label, id_column = chooser.first(LABEL_NAMES) if columns.label is None else label, chooser.id()

        def parse(where: str, cells: Row) -> Row:
            row = text_fields(cells, {"text": text}, where) | _match(cells, match, where)
            texts = [one for name in negatives for one in _listed(cells.get(name)) if one.strip()]
            row |= {"label": cells.get(label)} if label else {}
            return row | ({"negative": texts} if texts else {}) | id_field(cells, id_column)

        rows = [row for _, row in table.parsed(parse)]
        table.bad_rows.report(table.path, len(rows), _NO_PAIRS)
        rows = _matches_alone(table.path, rows, label, ignored)
        if not rows:
            raise InputError(f"{table.path} {_NO_PAIRS}")
        hard = f", negatives from {', '.join(map(repr, negatives))}" if negatives else ""
        log.info(f"{table.path}: {len(rows):,} rows, {chooser.describe({'text': text, 'its match': match}, hard)}.")
        return rows


def _matches_alone(path: str, rows: list[Row], label: str | None, ignored: Sequence[str]) -> list[Row]:
    """Drops pairs with an ignored label. Raises if several labels remain, since not all would be positives."""
    if ignored and not label:
        raise InputError(f"{path} has no labels for --ignore_labels to go by. Drop it, or give --label_column.")
    found = [str(whole(row.pop("label", ""))).strip() for row in rows]
    unwanted = {spelling for name in ignored for spelling in labels.spellings_of(name, set(found))}
    if len(set(map(label_key, left := sorted(set(found) - unwanted)))) > 1:
        raise InputError(
            f"{path} has pairs with the labels {left!r:.100} in {label!r}, but every pair would count as a match. "
            "Leave the others out with --ignore_labels or, if all do match, give an empty --label_column=."
        )
    return [row for row, name in zip(rows, found, strict=True) if name not in unwanted]


def _texts(chooser: Chooser, columns: Columns) -> tuple[str | None, str | None]:
    """Returns the query's and the match's columns, if flags or names identify them."""
    text, match = chooser.texts(columns)
    text = text or chooser.first(_QUERY_NAMES)
    return text, match or (chooser.first(_MATCH_NAMES) if columns.text_pair is None else None)


def _match(cells: Row, column: str, where: str) -> Row:
    if len(texts := _listed(cells.get(column))) > 1:
        raise InputError(f"{where}: {column!r} is a list of {len(texts)}. Give each match a row of its own.")
    return text_fields({column: next(iter(texts), None)}, {"text_pair": column}, where)


def _listed(cell: object) -> list[str]:
    if isinstance(items := structured(cell), list) and all(isinstance(one, str) for one in items):
        return items
    return [] if cell is None else list(map(str, cell)) if isinstance(cell, list) else [str(cell)]
