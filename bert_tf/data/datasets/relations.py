"""Texts with two marked entities: SemEval-2010 Task 8's files, tables with tags, and JSON with spans."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.datasets import labels
from bert_tf.data.datasets.inputs import filled_lines, must_be_table
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Row, structured, text_cell, whole
from bert_tf.data.tables.columns import LABEL_NAMES, TEXT_NAMES, Columns, key
from bert_tf.data.tables.tables import InputFile, Source, Table
from bert_tf.tasks.relation.marked_text import TAGS, marked_text
from bert_tf.tasks.spans import span

Located = Iterator[tuple[int, str, Row]]  # number, location, row

_SEMEVAL = re.compile(r'\s*(\d+)\s+"([^\t]*</?e[12]>[^\t]*)"\s*')
_SPAN_FIELDS = (  # as JSON spells ours, OpenNRE's and TACRED's
    (r'"e1"\s*:\s*(\[\s*\d|\{)', r'"e2"\s*:\s*(\[\s*\d|\{)'),
    (r'"h"\s*:\s*\{', r'"t"\s*:\s*\{', r'"pos"\s*:\s*\['),
    (r'"subj_start"\s*:', r'"obj_start"\s*:'),
)
_SPAN_COLUMNS = ("e1", "e2", "h", "t", "subj_start", "subj_end", "obj_start", "obj_end")
_WORD_NAMES = ("words", "tokens", "token")
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 20_000


def holds_relations(path: Source) -> bool:
    """Whether the start of the file clearly has two marked entities in each text."""
    source = InputFile.of(path)
    head = list(filter(str.strip, source.head))
    if source.is_binary and not files.is_folder(source.path):  # judged as its JSON Lines would be
        rows = itertools.islice(source.again().table(), _SAMPLE_ROWS)
        head = [
            json.dumps({name: structured(cell) for name, cell in row.items()}, skipkeys=True, default=str)
            for _, row in rows
        ]
    start, body = "".join(head)[:_SAMPLE_CHARACTERS], head[1:] or head
    if head and _SEMEVAL.fullmatch(head[0]):
        return True
    if start.lstrip().startswith(("{", "[")) and any(all(re.search(f, start) for f in one) for one in _SPAN_FIELDS):
        return True
    return sum(all(tag in line for tag in TAGS) for line in body) > 0.8 * len(body)  # a faulty row is then reported


def read_relations(
    path: Source, columns: Columns, need_labels: bool = True, ignored: Collection[str] = (), names: Sequence[str] = ()
) -> list[Row]:
    """Returns rows with `text` and two entities. `names` are the classes, if known."""
    source = InputFile.of(path)
    located = list(_checked(_located(source, columns, None, need_labels), source.bad_rows))
    rows = [row for *_, row in located]
    if need_labels:
        located = labels.without_ignored(source.path, located, [row.get("label") for row in rows], ignored, names)
        cells = [(where, row.get("label")) for _, where, row in located]
        rows, convert = [], labels.converter("classification", cells, names)
        for number, where, row in located:
            with source.bad_rows.noted(number):
                rows.append(row | {"label": convert(where, row.get("label"))})
    source.bad_rows.report(source.path, len(rows))
    return rows


def read_inputs(path: Source, columns: Columns, input_format: str | None = None) -> Iterator[Row]:
    located = _located(InputFile.of(path), columns, input_format, need_labels=False)
    return (row for *_, row in _checked(located, BadRows()))


def write_answers(path: str, rows: list[Row], answers: list[Row]) -> None:
    ids = (row.get("id", number) for number, row in enumerate(rows, 1))
    files.write_text(path, "".join(f"{id_}\t{answer['label']}\n" for id_, answer in zip(ids, answers, strict=True)))


def _located(source: InputFile, columns: Columns, input_format: str | None, need_labels: bool) -> Located:
    if columns.text_pair:
        raise InputError("--text_pair_column is given, but a relation lies within one text. Leave the flag out.")
    first = source.first
    if input_format is None and (_SEMEVAL.fullmatch(first) or re.fullmatch(r'\s*\d+\t"[^\t]*', first)):  # or faulty
        return _semeval(source.path, source.lines())
    is_plain = TAGS[0] in first and "\t" not in first.strip() and not must_be_table(source, columns)
    if input_format == "lines" or (input_format is None and is_plain and not need_labels):
        return ((number, where, {"text": text}) for number, (where, text) in enumerate(filled_lines(source), 1))
    return _table(source.table(columns), columns, need_labels)


def _checked(located: Located, bad_rows: BadRows) -> Located:
    for number, where, row in located:
        with bad_rows.noted(number):
            marked_text(row, where)  # the task does so again, but cannot name the line
            yield number, where, row


def _semeval(path: str, lines: Iterator[str]) -> Located:
    """Parses a numbered sentence in quotes and then, except in the test file, its label and a comment."""
    start = 0
    row: Row = {}
    for number, line in enumerate(lines, 1):
        if sentence := _SEMEVAL.fullmatch(line):
            if row:
                yield start, f"{path}, line {start}", row
            start, row = number, {"id": sentence[1], "text": sentence[2]}
        elif line.strip() and not line.lstrip().startswith("Comment"):
            if not row or "label" in row or re.match(r'\s*\d+\s+["<\w]', line):
                raise InputError(
                    f"{path}, line {number}: {line.strip()!r:.40} is out of place. In SemEval's format an example is "
                    'a line such as 1<tab>"The <e1>a</e1> of <e2>b</e2>.", then one label, then any "Comment:".'
                )
            row["label"] = line.strip()
    yield start, f"{path}, line {start}", row


def _table(table: Table, columns: Columns, need_labels: bool) -> Located:
    chooser = table.chooser(columns)
    text = chooser.named(columns.text, "--text_column") if columns.text else None
    label = chooser.named(columns.label, "--label_column") if columns.label and need_labels else None
    text = text or chooser.known(TEXT_NAMES) or chooser.known(_WORD_NAMES)
    label = label or chooser.known(("relation", "关系")) or chooser.known(LABEL_NAMES)
    text = text or chooser.only("text", "--text_column")
    label = (label or chooser.only("label", "--label_column")) if need_labels else None
    id_column = chooser.id()
    span_columns = {field: chooser.first([key(field)]) or field for field in _SPAN_COLUMNS}
    log.info(f"{table.path}: {chooser.describe({'text': text, 'label': label})}.")

    def parse(where: str, source: Row) -> Row:
        spans = _spans({field: source.get(name) for field, name in span_columns.items() if name in source})
        row = _with_spans(source, spans, text, where)
        return row | {ours: source[name] for ours, name in (("id", id_column), ("label", label)) if name in source}

    return ((number, table.where(number), row) for number, row in table.parsed(parse))


def _with_spans(source: Row, spans: dict[str, Any], column: str, where: str) -> Row:
    """Returns the text with character spans. `spans` count words if the cell is a list of words."""
    words = source.get(column)
    if key(column) in _WORD_NAMES:
        words = structured(words)
    if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
        text = text_cell(source, column, where)
        return {"text": text} | {name: list(span(value, text, f"{where}: {name}")) for name, value in spans.items()}
    starts = [0, *itertools.accumulate(len(word) + 1 for word in words)]
    edges = {name: span(value, words, f"{where}: {name}") for name, value in spans.items()}
    return {"text": " ".join(words)} | {name: [starts[a], starts[b] - 1] for name, (a, b) in edges.items()}


def _spans(source: Row) -> dict[str, Any]:
    if "subj_start" in source:  # TACRED's ends are inclusive
        edges = [[_edge(source.get(f"{role}_{side}")) for side in ("start", "end")] for role in ("subj", "obj")]
        found: list[Any] = [[start, end + 1 if isinstance(end, int) else end] for start, end in edges]
    elif all(isinstance(entity, dict) for entity in [structured(source.get(role)) for role in "ht"]):
        found = [_opennre_span(structured(source[role])) for role in "ht"]
    else:
        found = [structured(source.get(name)) for name in ("e1", "e2")]
        is_span = (isinstance(value, dict) or (isinstance(value, list) and len(value) > 1) for value in found)
        if not any(is_span):  # at most the entities' names, beside tags
            return {}
    found = [list(map(_edge, value)) if isinstance(value, list) else value for value in found]
    return dict(zip(("e1", "e2"), found, strict=True))


def _opennre_span(entity: Row) -> Any:
    if not isinstance(edges := entity.get("pos"), list) or len(edges) != 2 or "name" not in entity:
        return edges
    return {"start": _edge(edges[0]), "end": _edge(edges[1]), "text": entity["name"]}


def _edge(cell: Any) -> Any:
    """A CSV holds a number as text."""
    return int(float(cell)) if isinstance(cell, str) and re.fullmatch(r"\s*\d{1,9}(\.0+)?\s*", cell) else whole(cell)
