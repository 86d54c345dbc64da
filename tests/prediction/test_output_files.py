"""`predict --output_file`: each format, read back by other libraries."""

import datetime
import decimal
import gzip
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from bert_tf import InputError
from bert_tf.data.datasets.readers import TableReader
from bert_tf.data.tables.originals import RecordingFile
from bert_tf.data.tables.tables import InputFile
from bert_tf.files import limits
from bert_tf.prediction.output import parquet
from bert_tf.prediction.output.destination import Destination
from bert_tf.prediction.output.prediction_table import WRITERS, PredictionTable, Summary, summarize
from bert_tf.runtime import loading
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.replaced_tokens.task import ReplacedTokens
from bert_tf.tasks.tagging.task import Tagging
from tests.conftest import FIXTURES, ROOT

EXPORT, MODELS = FIXTURES / "onnx-v1/classification", FIXTURES / "models-v1"
ADDED = ["prediction", "confidence"]
FRAME = pd.DataFrame(
    {
        "id": ["007", "12345678901234567890", "1e5", "0.10"],
        "text": ["=1+1", '南京, "好"\n\tfilm', "", " #N/A "],
        "=SUM(A1)": ["#N/A", "+1 555", "@ann", "TRUE"],
    }
)


def read_back(path):
    """With every cell as text."""
    options, name = {"dtype": str, "keep_default_na": False}, path.name.lower()
    if name.endswith(".parquet"):
        return pd.read_parquet(path).fillna("").astype(str)
    if name.endswith(".xlsx"):
        return pd.read_excel(path, **options)
    return pd.read_csv(path, sep="\t" if ".tsv" in name else ",", **options)


@pytest.fixture
def predict(cli, tmp_path):
    def run(source, name, *words, model=EXPORT, **flags):
        flags |= {"input_file": source} if source else {}
        run.said = cli("predict", *words, model=model, output_file=tmp_path / name, **flags).err
        return tmp_path / name

    return run


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.XLSX", "out.parquet", "out.csv.gz", "out.tsv.xz"])
def test_a_table_has_the_inputs_cells_unchanged_and_then_the_answers(predict, cli, tmp_path, name):
    FRAME.to_csv(source := tmp_path / "in.csv", index=False)
    answers = list(map(json.loads, cli("predict", model=EXPORT, input_file=source).out.splitlines()))
    found = read_back(path := predict(source, name))
    assert list(found) == [*FRAME, *ADDED] and found[list(FRAME)].values.tolist() == FRAME.values.tolist()
    assert list(found.prediction) == [answer["label"] for answer in answers]
    assert list(map(float, found.confidence)) == [answer["scores"][answer["label"]] for answer in answers]
    assert [[row[column] for column in FRAME] for _, row in InputFile(path).table()] == FRAME.values.tolist()
    assert ("begin with =, +, - or @: 3." in predict.said) == ("sv" in name.lower())
    assert sorted(os.listdir(tmp_path)) == ["in.csv", name]


def test_excel_is_told_that_a_csv_is_utf_8(predict):
    assert (
        predict(None, "out.csv", "南京").read_bytes().startswith("\ufefftext,prediction,confidence\r\n南京,".encode())
    )


def test_a_workbook_has_no_formula_and_keeps_any_character(predict, saved):
    texts = ["=1+1", "a\x1b[0m\r\n\0\uffff", " my_x0041_ name ", "\x01" * 9000]
    path = predict(saved("in.jsonl", [{"text": text, "=A1": "#REF!"} for text in texts]), "out.xlsx")
    rows = list(openpyxl.load_workbook(path, rich_text=True).active.rows)
    assert {cell.data_type for row in rows for cell in row[:3]} == {"s"}
    assert b"<f" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    runs = ([row[0].value] if isinstance(row[0].value, str) else row[0].value for row in rows[1:])
    assert ["".join(unescape(str(run)) for run in own) for own in runs] == texts  # as Excel decodes them
    assert pd.read_excel(path).text[2] == texts[2]


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [("😀" * 16384, 1, "line 2: for an xlsx cell, 'text' has more than 32,767"), ("a", 4, "line 5: the worksheet")],
    ids=["cell", "rows"],
)
def test_what_a_worksheet_cannot_hold_is_refused_before_the_model_loads(
    predict, saved, monkeypatch, text, rows, message
):
    monkeypatch.setattr(limits, "SHEET_ROWS", 4)
    monkeypatch.delattr(loading, "trained")
    saved("out.xlsx", "old")
    assert predict(saved("in.csv", "text\n" + f"{text}\n" * rows), "out.xlsx", status=2).read_text() == "old"
    assert message in predict.said


def test_a_workbooks_cells_keep_their_types(predict, tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2024, 1, 31)
    for row in (
        ["A title"],
        ["text", "count", "share", "day", "flag", "zip", "mixed", "sum"],
        ["good", 3, 0.25, day, True, 501, 1, "=1+1"],
        [],
        [2024, None, 2, day.replace(hour=9), False, 90210, "007", "#DIV/0!"],
    ):
        book.active.append(row)
    book.active["F3"].number_format = book.active["F5"].number_format = "00000"
    book.save(source := tmp_path / "in.xlsx")

    _, *rows = openpyxl.load_workbook(predict(source, "out.xlsx")).active.rows
    for row, original in zip(rows, (book.active[3], book.active[5]), strict=True):
        assert [(type(cell.value), cell.value) for cell in row[:8]] == [(type(c.value), c.value) for c in original]
        assert row[5].number_format == "00000" and row[7].data_type == "s"
    table = pq.read_table(predict(source, "out.parquet"))
    assert " ".join(map(str, table.schema.types[:7])) == "string int64 double timestamp[us] bool string string"
    assert table["count"].to_pylist() == [3, None] and table["zip"].to_pylist() == ["00501", "90210"]
    first = read_back(predict(source, "out.csv")).values[0, :8]
    assert list(first) == ["good", "3", "0.25", "2024-01-31", "TRUE", "00501", "1", "=1+1"]


def test_parquets_columns_keep_their_types(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 100)
    columns = {
        "text": pa.array(["good", "bad"]).dictionary_encode(),
        "small": pa.array([1, None], pa.int8()),
        "long": pa.array([2**60 + 1, 5]),
        "ratio": pa.array([0.1, float("nan")], pa.float32()),
        "price": pa.array([decimal.Decimal("1.50"), None]),
        "day": pa.array([datetime.date(2024, 1, 31), datetime.date(1850, 1, 1)]),
        "when": pa.array([10**18 + 1, 0], pa.timestamp("ns", "UTC")),
        "nested": pa.array([{"a": ["好"]}, None]),
        "blob": pa.array([b"\xff", b"ok"]),
    }
    original = pa.concat_tables([pa.table(columns, metadata={"note": "kept"})] * 150)
    pq.write_table(original, source := tmp_path / "in.parquet")
    path, stored = predict(source, "out.parquet"), pq.read_table(source)
    found = pq.read_table(path)
    assert found.drop_columns(ADDED).schema.equals(stored.schema, check_metadata=True)
    pd.testing.assert_frame_equal(found.drop_columns(ADDED).to_pandas(), stored.to_pandas())
    assert pq.ParquetFile(path).num_row_groups == 2
    assert found["confidence"].to_pylist() == pytest.approx(found["confidence"].to_pylist()[:2] * 150, abs=1e-6)

    _, first, second, *_ = openpyxl.load_workbook(predict(source, "out.xlsx")).active.values
    assert first[:6] == ("good", 1, str(2**60 + 1), 0.1, 1.5, datetime.datetime(2024, 1, 31))
    assert first[6:9] == ("2001-09-09 01:46:40.000000001Z", '{"a": ["好"]}', "/w==")
    assert second[:6] == ("bad", None, 5, None, None, "1850-01-01")


def test_json_fields_that_come_late_or_change_their_type_survive_a_pipe_and_need_no_tensorflow(tmp_path):
    rows = [{"text": "good", "n": 1, "mixed": 1, "big": 2**60 + 1}] * 300
    rows.append({"text": "\ud83d", "n": 0.5, "mixed": "007", "big": 0.5, "late": ["a"]})
    script = "import sys; sys.modules['tensorflow'] = None; from run_scripts import cli; exit(cli.main(sys.argv[1:]))"
    flags = [f"--model={EXPORT}", "--input_file=/dev/stdin", f"--output_file={tmp_path}/o.parquet"]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    subprocess.run([sys.executable, "-c", script, "predict", *flags], input=lines, text=True, cwd=ROOT, check=True)
    assert pq.read_table(tmp_path / "o.parquet").drop_columns(ADDED).to_pylist()[-2:] == [
        {"text": "good", "n": 1.0, "mixed": "1", "big": str(2**60 + 1), "late": None},
        {"text": "\\ud83d", "n": 0.5, "mixed": "007", "big": "0.5", "late": ["a"]},
    ]


@pytest.mark.parametrize("ending", WRITERS)
def test_the_inputs_own_prediction_column_stays(predict, saved, ending):
    first = predict(saved("in.csv", "text,Prediction\ngood,mine\n"), f"first{ending}")
    found = read_back(predict(first, f"second{ending}"))
    assert list(found) == ["text", "Prediction", "prediction_2", "confidence_2", "prediction_3", "confidence_3"]
    assert found.values[0, :4].tolist() == read_back(first).values[0].tolist() and found.Prediction[0] == "mine"


@pytest.mark.parametrize(
    ("name", "content", "flags", "header", "cells"),
    [
        ("in.txt", "good\n\n007\n", {}, "text", ["good", "", "007"]),
        ("in.txt", "id,text\n01,good\n", {}, "id,text", ["01,good"]),
        ("in.csv", ",text,a,a\n0,good,1,2\n", {}, ",text,a,a", ["0,good,1,2"]),
        ("in.csv", "01;good\n02;bad\n", {"text_column": 2}, "1,2", ["01,good", "02,bad"]),
        ("in.csv", "id,text\n", {}, "id,text", []),
        ("in.json", '[{"text": "a", "n": null}, {"text": "b", "m": true}]', {}, "text,n,m", ["a,,", "b,,True"]),
    ],
)
def test_each_form_of_input_gives_its_own_columns(predict, saved, name, content, flags, header, cells):
    lines = predict(saved(name, content), "out.csv", **flags).read_text("utf-8-sig").splitlines()
    assert [line.rsplit(",", 2)[0] for line in lines] == [header, *cells]
    assert len(read_back(predict(saved(name, content), "out.parquet", **flags))) == len(cells)


def test_a_txt_file_that_may_be_a_table_or_lines_is_refused(predict, saved):
    predict(saved("in.txt", "text,me\ngood\n"), "out.csv", status=2)
    assert "--input_format=lines" in predict.said


@pytest.mark.parametrize(
    ("task", "prediction", "confidence"),
    [  # from the answers that release 0.1.0 gave, in answers.json
        ("multi_label", '["bad", "x"]', 1 - 0.486918),
        ("regression", pytest.approx(-0.069848, abs=1e-5), None),
        ("relation", "x", 0.418541),
        ("question_answering", "good", 0.065310),
        ("tagging", '[{"text": "x", "label": "X", "start": 2, "end": 3}]', None),
        ("multiple_choice", "good", 0.333459),
        ("pretraining", "f", 0.036537),
    ],
)
def test_every_task_has_a_prediction(predict, saved, task, prediction, confidence):
    rows = json.loads((MODELS / "answers.json").read_text("utf-8"))[task]["rows"]
    row = rows[-1 if task == "tagging" else 0]
    row = {"note": "007"} | ({"text": row} if isinstance(row, str) else row)
    (found,) = pq.read_table(predict(saved("in.jsonl", [row]), "out.parquet", model=MODELS / task)).to_pylist()
    assert found == row | {"prediction": prediction, "confidence": confidence and pytest.approx(confidence, abs=1e-5)}


def test_tags_that_mark_no_entities_and_replaced_tokens_are_listed():
    answer = {"words": ["好"], "tags": ["ADJ"], "entities": []}
    assert summarize(Tagging(labels=("ADJ", "NOUN")), {}, answer) == ('[{"text": "好", "label": "ADJ"}]', None)
    answer = {"tokens": [{"token": "a", "replaced": 0.25}, {"token": "b", "replaced": 0.9}]}
    assert summarize(ReplacedTokens(), {}, answer) == ('["b"]', 0.75)


def test_a_json_file_is_an_array_and_json_lines_may_be_compressed(predict, cli):
    lines = cli("predict", "good", "南京", model=EXPORT).out
    assert json.loads(predict(None, "out.json", "good", "南京").read_bytes()) == list(
        map(json.loads, lines.splitlines())
    )
    assert gzip.decompress(predict(None, "out.jsonl.gz", "good", "南京").read_bytes()).decode() == lines


@pytest.mark.parametrize("name", ["a.xls", "a.ods", "a.feather", "a.html", "a.npy", "a.csv.zip", "a.xlsx.gz", "a.7z"])
def test_a_format_that_cannot_be_written_is_refused_before_the_model_is_read(predict, name):
    assert not predict(None, name, "good", model="unread", status=2).exists()
    assert "End the name in" in predict.said


@pytest.mark.parametrize("name", [None, "out", "/dev/stdout", "a.txt", "a.ndjson", "a.gz", "a.v2", "tmp.Xk3pQzL0aB"])
def test_a_name_that_asks_for_no_format_gets_json_lines(name):
    assert Destination(name).format == ".jsonl"


def copied(source, target, prediction="x"):
    """Writes a table with no model."""
    with PredictionTable(Destination(str(target), list(WRITERS)), opened := RecordingFile(source)) as table:
        table.read(TableReader(RowFormat()).read_inputs(opened))
        table.write(Summary(prediction, 0.5) for _ in table.rows)


def test_a_prediction_is_never_a_formula_and_is_never_cut(saved, tmp_path):
    copied(source := saved("in.txt", "good\n"), target := tmp_path / "out.xlsx", "=1+1")
    assert ((cell := openpyxl.load_workbook(target).active["B2"]).value, cell.data_type) == ("=1+1", "s")
    with pytest.raises(InputError, match="row 2: a cell has more than 32,767"):
        copied(source, target, "x" * 40000)


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet"])
def test_memory_does_not_grow_with_the_input(saved, tmp_path, ending):
    def peak(rows):
        source = saved("in.csv", "text,note\n" + "".join(f"good,{i:04000}\n" for i in range(rows)))
        tracemalloc.start()
        try:
            copied(source, tmp_path / f"out{ending}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # which imports the writer's library
    assert peak(600) + 1_000_000 > peak(1500)  # the further rows have 3.6 MB
