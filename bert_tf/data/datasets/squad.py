"""Questions from SQuAD's or CMRC's JSON, a table or TFDS, as rows of id, question, context and perhaps answers."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf import InputError, files, log
from bert_tf.data.datasets import tfds
from bert_tf.data.datasets.readers import Reader
from bert_tf.data.tables import tables
from bert_tf.data.tables.bad_rows import BadRows
from bert_tf.data.tables.cells import Row, structured, text_cell, whole
from bert_tf.data.tables.columns import Columns
from bert_tf.files import limits
from bert_tf.tasks.question_answering.gold import gold_answers

Found = tuple[str, Any]  # where a question stands, and the question as it was written
_NOT_BLANK = re.compile(r"\S")
_FIX = "Give SQuAD's JSON, JSON Lines, or a table whose name ends in .csv or .tsv."
_SHAPE = '{"question": "...", "context": "...", "answers": [{"text": "...", "answer_start": 17}]}'
_ANSWER_COLUMNS = {  # names as `key` spells them
    "answers": ("answers",),
    "answer": ("answer", "answertext", "答案"),
    "start": ("start", "answerstart"),
    "is_impossible": ("isimpossible",),
}


class QuestionReader(Reader):
    can_ignore_labels = False
    labelled_fields = (("question", "context"),)

    def read_rows(self, source: tables.InputFile, need_labels: bool) -> list[Row]:
        return read_file(source)


def read_file(path: tables.Source, encoding: str | None = None) -> list[Row]:
    source = tables.InputFile.of(path, encoding)
    if (source.is_table and source.suffix not in tables.JSON_SUFFIXES) or source.is_binary:
        return _rows(source.path, _table_questions(source.table()), source.bad_rows)
    questions = (question for where, value in _json_values(source) for question in _questions(where, value))
    return _rows(source.path, questions, source.bad_rows)


def read_tfds(name: str, split: str, data_dir: str | None) -> list[Row]:
    source = f"{name}, split {split}"
    return _rows(source, ((source, row) for row in tfds.read_split(name, split, data_dir)), BadRows())


def has_answers(rows: list[Row]) -> bool:
    return bool(rows) and "answers" in rows[0]  # all have them, or none


def _table_questions(table: tables.Table) -> Iterator[Found]:
    chooser = table.chooser(Columns())
    texts = {"question": chooser.first(("question", "问题")), "context": chooser.first(("context", "passage", "文章"))}
    if absent := next((field for field, name in texts.items() if not name), None):
        raise InputError(f"{table.path} has no column {absent!r}. Its columns are {table.columns!r:.200}. Rename one.")
    others = {"id": chooser.id()} | {field: chooser.first(names) for field, names in _ANSWER_COLUMNS.items()}
    log.info(f"{table.path}: {chooser.describe(texts | others)}.")

    def parse(where: str, row: Row) -> Found:
        question: Row = {field: text_cell(row, str(name), where) for field, name in texts.items()}
        question |= {field: row.get(name) for field, name in others.items() if name}
        if "answers" in question:
            question["answers"] = structured(question["answers"]) or []
        if isinstance(start := question.get("start"), str):
            question["start"] = start.strip()
        question["is_impossible"] = str(question.get("is_impossible")).strip().lower() in ("true", "1")
        return where, question

    return (found for _, found in table.parsed(parse))


def _json_values(source: tables.InputFile) -> Iterator[Found]:
    path, decoder = source.path, json.JSONDecoder()
    text = limits.joined(source.lines(), limits.DOCUMENT, path, "Save it as Parquet or CSV.")
    line, start, end = 1, 0, 0
    while following := _NOT_BLANK.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        with files.json_errors(path, _FIX):
            value, end = decoder.raw_decode(text, start)
        alone = line == 1 and not _NOT_BLANK.search(text, end)
        yield str(path) if alone else f"{path}, line {line}", value


def _questions(where: str, value: Any) -> Iterator[Found]:
    """Descends through as many of SQuAD's levels as there are: data, then paragraphs, then qas."""
    if isinstance(value, list):
        for item in value:
            yield from _questions(where, item)
    elif isinstance(value, dict) and "context_text" in value and "qas" in value:
        for _, question in _questions(where, value["qas"]):
            yield where, _from_cmrc(value["context_text"], question) if isinstance(question, dict) else question
    elif isinstance(value, dict) and "qas" in value:
        passage = {"context": value["context"]} if "context" in value else {}
        for _, question in _questions(where, value["qas"]):
            yield where, passage | question if isinstance(question, dict) else question
    elif isinstance(value, dict) and "question" not in value and value.keys() & {"data", "paragraphs"}:
        yield from _questions(where, value.get("data", value.get("paragraphs")))
    else:
        yield where, value


def _from_cmrc(context: Any, question: dict[str, Any]) -> dict[str, Any]:
    """Converts CMRC 2018's original layout. Like its authors, places each answer at its first occurrence."""
    names = {"query_id": "id", "query_text": "question"}
    row = {"context": context} | {names.get(name, name): value for name, value in question.items()}
    if isinstance(row.get("answers"), list):
        row["answers"] = [
            answer if isinstance(answer, dict) else {"text": answer, "answer_start": str(context).find(str(answer))}
            for answer in row["answers"]
        ]
    return row


def _rows(source: str, questions: Iterable[Found], bad_rows: BadRows) -> list[Row]:
    rows: dict[str, Row] = {}
    unlabelled, labelled = [], False
    for number, (place, question) in enumerate(questions, 1):
        with bad_rows.noted(number):
            if not isinstance(question, dict):
                raise InputError(f"{place}: question {number} is {question!r:.60}. It must be a JSON object: {_SHAPE}")
            name = str(number if question.get("id") is None else whole(question["id"]))
            where = f"{place}, question {name!r}"
            if name in rows:
                raise InputError(f"{where}: an earlier question has the same id. Give each its own.")
            for field in ("question", "context"):
                if not isinstance(question.get(field), str):
                    found = f"it is {question[field]!r:.60}" if field in question else f"it has {list(question)}"
                    raise InputError(f"{where} needs the text field {field!r}, but {found}. A row is like {_SHAPE}")
            answers = gold_answers(question, where)
            texts = {field: question[field] for field in ("question", "context")}
            rows[name] = {"id": name, **texts, "answers": answers}
            labelled |= bool(answers) or (answers is not None and bool(question.get("is_impossible")))
            if answers is None:
                unlabelled.append(where)
    bad_rows.report(source, len(rows), "holds no questions. Check that it is the right one.")
    if not labelled:  # test sets often have "answers": [] throughout, which does not mean that none exists
        for row in rows.values():
            del row["answers"]
    elif unlabelled:
        raise InputError(f'{unlabelled[0]} lacks "answers", which others have. Write [] if the passage holds none.')
    return list(rows.values())
