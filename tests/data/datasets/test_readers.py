"""The default reader suits a new task that declares only its `row_format`."""

import json

import pandas as pd
import pytest

from bert_tf import InputError
from bert_tf.api.inputs import labelled, to_predict
from bert_tf.data.datasets.readers import TableReader, reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.tasks.base import RowFormat, Task
from bert_tf.tasks.registry import TASKS

ROWS = [{"text": "café, twice", "count": 2}, {"text": "never", "count": 0}]
AS_TEXT = [row | {"count": str(row["count"])} for row in ROWS]
FRAME = pd.DataFrame(ROWS)


class Counting(Task):
    name = "counting"
    row_format = RowFormat(fields=("text",), label_fields=("count",))
    featurize = decode = None


class Comparing(Counting):
    @property
    def row_format(self):
        return RowFormat(fields=("claim", "evidence", "source"), label_fields=("verdict",))


def read(path, task=Counting, need_labels=True, **options):
    return reader_for(task, TableOptions(**options)).read_file(path, need_labels)


@pytest.mark.parametrize("task_class", TASKS.values())
def test_every_task_names_a_reader_that_exists(task_class):
    assert task_class.reader_class.endswith(f":{type(reader_for(task_class)).__name__}")


@pytest.mark.parametrize(
    ("name", "write", "rows"),
    [
        ("a.csv", lambda path: FRAME.to_csv(path), AS_TEXT),
        ("a.tsv.gz", lambda path: FRAME.to_csv(path, sep="\t", index=False), AS_TEXT),
        ("a.xlsx", lambda path: FRAME.to_excel(path, index=False), AS_TEXT),
        ("a.json", lambda path: path.write_text(json.dumps(ROWS)), ROWS),
        ("a.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True), ROWS),
        ("a.parquet", FRAME.to_parquet, ROWS),
    ],
)
def test_every_format_is_read(tmp_path, name, write, rows):
    write(tmp_path / name)
    assert read(tmp_path / name) == read(tmp_path / name, Counting()) == rows


def test_a_label_stays_as_it_was_written(saved):
    cells = ["1.0", "007", "a|b", "[1]", "Yes", "yes"]
    path = saved("a.csv", "label,Count,text\n" + "".join(f"x,{cell},t\n" for cell in cells))
    assert read(path) == [{"text": "t", "count": cell} for cell in cells]


def test_a_spreadsheets_total_is_not_an_example(saved, said):
    assert [row["count"] for row in read(saved("a.csv", "text,count\na,1\nb,2\nTotal,3\n"))] == ["1", "2"]
    assert "skipped 'Total'" in said()


def test_python_data_gives_the_same_rows():
    for data in (
        ROWS,
        [tuple(row.values()) for row in ROWS],
        FRAME,
        FRAME.rename(columns=str.upper).to_dict("records"),
    ):
        assert labelled("train", data, reader_for(Counting)) == ROWS
    with pytest.raises(InputError, match="train, row 3: 'count' is missing"):
        labelled("train", [*ROWS, {"text": "a"}], reader_for(Counting))


def test_the_flags_are_honoured(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("n|words\n2|café, twice\n|lost\n0|never\n9|ignored\n".encode("cp1252"))
    options = {"text_column": "words", "label_column": "n", "encoding": "cp1252", "delimiter": "|"}
    assert read(path, skip_bad_rows=True, ignore_labels=("9",), **options) == AS_TEXT
    with pytest.raises(InputError, match=r"(?s)line 3: 'n' is missing.*--skip_bad_rows"):
        read(path, **options)


def test_fields_of_any_name_are_found_for_training_and_prediction(saved):
    path, row = saved("a.csv", "source,proof,claim,verdict\ns,e,c,v\n"), {"claim": "c", "evidence": "e", "source": "s"}
    reader = reader_for(Comparing, TableOptions(text_pair_column="proof"))
    assert reader.read_file(path) == [row | {"verdict": "v"}]
    assert list(to_predict(path, reader)) == list(to_predict([("c", "e", "s")], reader)) == [row]


def test_an_optional_second_text_is_read_where_there_is_one(saved):
    reader = TableReader(RowFormat(may_pair=True))
    for row in ({"text": "a", "label": 1}, {"text": "a", "text_pair": "b", "label": 1}):
        assert reader.read_file(saved("a.jsonl", [row])) == labelled("train", [tuple(row.values())], reader) == [row]


@pytest.mark.parametrize(
    ("task", "header", "message"),
    [
        (Counting, "text,label", r"no column 'count'\. Its columns are 'text', 'label'\. .*--label_column"),
        (Counting, "review,count", "no column 'text'.*--text_column"),
        (Comparing, "claim,verdict", "no column 'evidence'.*--text_pair_column"),
        (Comparing, "claim,evidence", "no column 'source'.*Rename one"),
    ],
)
def test_a_missing_column_is_named_with_its_flag(saved, task, header, message):
    with pytest.raises(InputError, match=message):
        read(saved("a.csv", f"{header}\na,1\n"), task)


def test_a_test_file_keeps_its_labels_only_if_every_row_has_one(saved):
    texts = [{"text": row["text"]} for row in ROWS]
    assert read(saved("all.jsonl", ROWS), need_labels=False) == ROWS
    assert read(saved("some.jsonl", [ROWS[0], texts[1]]), need_labels=False) == texts
    assert read(saved("none.jsonl", texts), need_labels=False) == texts
