"""Reads a BEIR folder: corpus.jsonl, queries.jsonl, and in qrels/ a table of relevance judgements for each split."""

import os
from collections import defaultdict

from bert_tf import InputError, files, log
from bert_tf.data.datasets import labels
from bert_tf.data.tables import tables
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Row, text_cell
from bert_tf.data.tables.columns import NO_FLAGS, Columns
from bert_tf.data.tables.options import TableOptions
from bert_tf.tasks.retrieval.rows import Corpus

_QRELS = "qrels"
_SPLITS = {"train": ("train",), "dev": ("dev", "test", "train"), "test": ("test", "dev", "train")}  # by purpose


def qrels_of(path: str, purpose: str) -> str | None:
    """Returns the qrels file that `path` is or, for a BEIR folder, the one that suits the purpose. Otherwise None."""
    if not files.is_folder(path):
        is_qrels = os.path.basename(_folder_of(path)) == _QRELS and files.exists(path)
        return path if is_qrels and _tables_in(_folder_of(_folder_of(path))).keys() >= {"corpus", "queries"} else None
    if not _tables_in(path).keys() >= {"corpus", "queries"}:
        return None
    found = _tables_in(folder) if files.is_folder(folder := files.join(path, _QRELS)) else {}
    if split := next((name for name in _SPLITS[purpose] if name in found), None):
        return found[split]
    fix = f"To use another split, name its file, as in {min(found.values())}." if found else "Add it."
    raise InputError(f"{path} is a BEIR folder, but has no {_QRELS}/{purpose}.tsv to link its queries to texts. {fix}")


def read(qrels: str, options: TableOptions, bad_rows: BadRows) -> list[Row]:
    """Returns a row for each relevant document of each query. Those that were judged irrelevant are its negatives."""
    if options.columns != NO_FLAGS or options.negative_column is not None or options.ignore_labels:
        raise InputError(f"{qrels} is part of a BEIR folder, whose columns are fixed. Drop the flags that choose any.")
    found = _tables_in(_folder_of(_folder_of(qrels)))
    corpus, queries = (_texts(found[name], options) for name in ("corpus", "queries"))
    source = options.open(qrels)
    source.bad_rows = bad_rows
    table = source.table(by_number := Columns("1", "2", "3"))
    if len(table.columns) != 3:
        raise InputError(f"{qrels} has the columns {table.columns!r:.100}. It needs query-id, corpus-id and score.")
    if labels.number_in(table.columns[2].partition(" ")[0]) is not None:  # the first row is a judgement
        table.chooser(by_number)

    def parse(where: str, cells: Row) -> tuple[str, str, float]:
        query, document, score = (text_cell(cells, name, where).strip() for name in table.columns)
        for name, texts, wanted in (("queries", queries, query), ("corpus", corpus, document)):
            if not texts.get(wanted):
                raise InputError(f"{where}: {found[name]} has no text with the id {wanted!r:.40}. Add it.")
        if (number := labels.number_in(score)) is None:
            raise InputError(f"{where}: the score {score!r:.40} is not a number. Mend it.")
        return query, document, number

    judgements, negatives = [judgement for _, judgement in table.parsed(parse)], defaultdict(list)
    bad_rows.report(qrels, len(judgements))
    for query, document, score in judgements:
        if score <= 0:
            negatives[query].append(corpus[document])
    everything = Corpus(tuple(filter(None, corpus.values())))
    rows = [
        {"text": queries[query], "text_pair": corpus[document], "relevance": score, "id": query, "corpus": everything}
        | ({"negative": negatives[query]} if query in negatives else {})
        for query, document, score in judgements
        if score > 0
    ]
    if not rows:
        raise InputError(f"{qrels} has no score above 0, so no query has a match. Check the file.")
    log.info(f"{qrels}: {len(rows):,} pairs, of {len({row['id'] for row in rows}):,} queries and {everything}.")
    return rows


def _folder_of(path: str) -> str:
    return os.path.dirname(path if files.is_remote(path) else os.path.abspath(path))


def _tables_in(folder: str) -> dict[str, str]:
    """Returns the paths of a folder's tables, by their names without any suffix."""
    names = (name for name in files.list_folder(folder) if tables.suffix(name) in tables.SUFFIXES)
    return {name.partition(".")[0]: files.join(folder, name) for name in sorted(names, reverse=True)}


def _texts(path: str, options: TableOptions) -> dict[str, str]:
    """Returns the texts by their ids. A title goes before its text, as in BEIR's own scores."""
    table = options.open(path).table()
    chooser = table.chooser(NO_FLAGS)
    id_column, text, title = chooser.named("_id", ""), chooser.named("text", ""), chooser.find("title")
    texts: dict[str, str] = {}
    for number, cells in table:
        where, parts = table.where(number), [title, text] if title and cells.get(title) is not None else [text]
        name = text_cell(cells, id_column, where).strip()
        whole = " ".join(text_cell(cells, part, where) for part in parts).strip()
        if texts.setdefault(name, whole) != whole:
            raise InputError(f"{where}: an earlier row has the id {name!r:.40} too. Give each text its own.")
    return texts
