"""Reads a tagger's rows from CoNLL, CoNLL-U, or a table of lists or spans."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bert_tf import InputError, log
from bert_tf.data.datasets import conll, entity_spans, inputs
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables.cells import Row, structured, text_cell
from bert_tf.data.tables.columns import LABEL_NAMES, Columns, key
from bert_tf.data.tables.tables import JSON_SUFFIXES, DelimitedTable, InputFile, Table
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.tagging import tag_words

_WORD_FIELDS = ("words", "tokens")
_TAG_FIELDS = ("tags", "ner_tags", "labels", "label", "upos", "pos_tags")
_NO_WORDS = "has no words. It should have a word and its tag a line, or JSON Lines."


class TaggingReader(Reader):
    """Labelled rows have `words` and `tags`. A row to predict for has `words` or `text`."""

    can_ignore_labels = False
    labelled_fields = (("words", "tags"),)

    def read_rows(self, source: InputFile, need_labels: bool) -> list[Row]:
        if _holds_lists(source) or (source.suffix == ".csv" and not source.delimiter):
            rows = list(_table_rows(source.table(), self.options.columns, need_labels))
        else:
            lines = (line.replace(source.delimiter or "\t", "\t") for line in source.lines())
            rows = list(conll.read(source.path, lines, self.options.columns, need_labels, source.bad_rows))
        source.bad_rows.report(source.path, len(rows), _NO_WORDS)
        return rows

    def from_file(self, source: InputFile, columns: Columns, input_format: str | None) -> Iterator[Row]:
        inputs.refuse_pair(columns, ["text"])
        if input_format != "lines" and _holds_lists(source):
            return _table_rows(source.table(), columns, need_tags=False)
        if input_format is None and conll.looks_like_conll(source.path, source.head):
            log.info(f"{source.path} is read as a word a line. For a text a line, give --input_format=lines.")
            return conll.read(source.path, source.lines(), columns, False, source.bad_rows)
        return inputs.read_inputs(source, RowFormat(), columns, input_format)

    def is_ready_to_predict(self, row: Mapping[str, Any]) -> bool:
        return "words" in row or "text" in row

    def from_string(self, text: str, where: str) -> Row:
        return {"text": text}

    def from_tuple(self, items: Sequence[Any], where: str) -> Row:
        return {"words": list(items)}


def _holds_lists(source: InputFile) -> bool:
    """Whether the file is a table with lists. A bracket may be a word, so a key or a header is needed too."""
    head = [line[:2000] for line in source.head[:12]]
    start = "".join("".join(head).split())
    if source.is_binary or source.suffix in JSON_SUFFIXES or start.startswith(('{"', '[{"')):
        return True
    names = {key(cell) for line in head for cell in re.split(f"[\t,;]|{re.escape(source.delimiter or ',')}", line)}
    if "text" in names and not names.isdisjoint(entity_spans.FIELDS) and re.search(r"\[[\[{(]", start):
        return True
    names_words = not names.isdisjoint(_WORD_FIELDS)
    return names_words and bool(re.search(r"""\[["'][^]]+["']]"?[\t,;\n]|\[["'][^]]+["'], ["']""", "".join(head)))


def _table_rows(table: Table, columns: Columns, need_tags: bool) -> Iterator[Row]:
    chooser = table.chooser(columns)
    id_field = chooser.id()
    named = columns.text and chooser.named(columns.text, "--text_column")
    word_field = named or chooser.first(_WORD_FIELDS)
    text_field = None if named else chooser.texts(Columns(text_pair=""))[0]
    nested = None if word_field or text_field else chooser.first(["data"])  # as Label Studio keeps the text
    tag_fields = list(filter(None, map(chooser.find, _TAG_FIELDS)))
    if isinstance(table, DelimitedTable) and not (word_field or text_field or need_tags):
        chooser.known(LABEL_NAMES)  # so that the label is not taken for a text
        text_field = chooser.only("text", "--text_column")
    if columns.label:
        tag_fields = [chooser.named(columns.label, "--label_column") if need_tags else columns.label]
    sources = {"id": id_field, "document": "document", "text": text_field, "words": word_field or "words"}
    sources["tags"] = next(iter(tag_fields), "tags")

    span_fields = tag_fields if columns.label else list(filter(None, map(chooser.find, entity_spans.FIELDS)))
    spans, used = entity_spans.SpanReader(), {id_field, nested, "document"}

    def parse(where: str, source: Row) -> Row:
        row = {name: source[field] for name, field in sources.items() if field and source.get(field) is not None}
        if nested and isinstance(data := structured(source.get(nested)), dict):
            row["text"] = data.get("text", next(iter(data.values())) if len(data) == 1 else None)
        row |= {name: structured(row[name]) for name in ("words", "tags") if name in row}
        if "text" in row and row.get("words") and entity_spans.holds_spans(row["words"]):  # Prodigy's tokens
            del row["words"]
        has_tags = "words" in row and "tags" in row and not entity_spans.holds_spans(row["tags"] or [0])
        span_field = next((name for name in span_fields if entity_spans.holds_spans(source.get(name))), None)
        if named and isinstance(row.get("words"), str) and (span_field or not need_tags):
            row["text"] = row.pop("words")
        if need_tags and span_field and source.get("answer") in ("reject", "ignore"):  # as Prodigy marks them
            raise InputError(f"{where}: its spans were not accepted. Remove it.")
        if need_tags and span_field and not has_tags and "text" in row:
            if span_field == "annotations" and nested and not source[span_field]:
                raise InputError(f"{where} has not been labelled. Label it, or remove it.")
            used.update((span_field, text_field, named))
            return row | spans.tagged(text_cell(row, "text", where), source[span_field], where)
        used.update(sources.values())
        if need_tags:
            if absent := [flag for name, flag in (("words", "text"), ("tags", "label")) if name not in row]:
                raise InputError(
                    f"{where} needs 'words' and 'tags', or 'text' and 'entities', but it has "
                    f"{', '.join(map(repr, source))}. If the field has another name, give --{absent[0]}_column. "
                    "For a word a row, save the file as text with tabs, and a blank line between sentences."
                )
            tag_words.tags_of(row, where)
        elif "words" in row:
            words = tag_words.words_of(row, where)
            if isinstance(row.get("text"), str):
                tag_words.locate(words, row["text"], where)
        else:
            row["text"] = text_cell(row, "text", where)
        return row

    yield from (row for _, row in table.parsed(parse))
    spans.report()
    if need_tags:
        read = ", ".join(repr(name) for name in table.columns if name in used)
        unused = ", ".join(repr(name) for name in table.columns if name not in used)
        hint = f"; unused: {unused}. --label_column chooses another field" if unused else ""
        log.info(f"{table.path}: words and tags from {read}{hint}.")
