"""Users' tables, as people and programs save them."""

import csv
import gzip
import io
import itertools
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.data.datasets.inputs import read_inputs
from bert_tf.data.tables.columns import Columns
from bert_tf.data.tables.tables import parse_table
from bert_tf.errors import InputError
from bert_tf.tasks.base import RowFormat
from tests.data.reading import choice_reader, read_labelled

TEXT, PAIR, QUESTION = ("text",), ("text", "text_pair"), ("question", "context")


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def parse(text):
    return [list(row.values()) for _, row in parse_table("table", iter(io.StringIO(text)))]


# Tables


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Good, ""very""",pos\nBad; no,neg\n\n',
        'Text ; LABEL\r\n"Good, ""very""";pos\r\n"Bad; no";neg',
        'text\tlabel\nGood, "very"\tpos\nBad; no\t neg \n',
        'text\tlabel\n"Good, ""very"""\tpos\nBad; no\tneg\n'.encode("utf-16"),
        'sep=|\ntext|label\n"Good, ""very"""|pos\nBad; no|neg\n',
        'Survey,,\n,,\ntext,label,\n"Good, ""very""",pos,\n,,\nBad; no,neg,\n',
        ',remark,label\n0,"Good, ""very""",pos\n1,Bad; no,neg\n',
        'label, text\npos, "Good, ""very"""\nneg, Bad; no\n',
        'text,label\n"Good, ""very""",pos\ntext,label\nBad; no,neg\n',
        '评论,标签\n"Good, ""very""",pos\nBad; no,neg\n',
        gzip.compress(
            b'{"text": "Good, \\"very\\"", "label": "pos"}\n\n{"label": "neg", "text": "Bad; no"}\n', mtime=0
        ),
        json.dumps([{"text": 'Good, "very"', "label": "pos"}, {"text": "Bad; no", "label": "neg"}], indent=1),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(save, content):
    rows = read_labelled(save(content), Columns(), None).rows
    assert rows == [{"text": 'Good, "very"', "label": "pos"}, {"text": "Bad; no", "label": "neg"}]


@given(
    st.lists(st.lists(st.text("ab ,;\t\n\"'好", max_size=6), min_size=2, max_size=2), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(texts, separator, quoting):
    rows, stream = [[*pair, "1"] for pair in texts], io.StringIO()
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([["text", "text_pair", "label"], *rows])
    assert parse(stream.getvalue()) == rows


@given(st.lists(st.text('ab ,"', max_size=4), max_size=6))
def test_tsv_without_quoting_keeps_its_rows_and_quotes(texts):
    rows = [[text, "1"] for text in ['"lone', *texts]]
    assert parse("".join(f"{text}\t{label}\n" for text, label in [("text", "label"), *rows])) == rows


def test_a_first_quote_far_down_and_a_very_long_cell():
    rows = [["a", "1"]] * 500 + [["b\n" + "c" * 300_000, "0"]]
    assert parse("text\tlabel\n" + "a\t1\n" * 500 + f'"{rows[-1][0]}"\t0\n') == rows


def test_a_table_streams():
    endless = itertools.chain(["text\tlabel\n"], itertools.repeat('"a ""b"""\t1\n'))
    assert next(iter(parse_table("table", endless))) == (2, {"text": 'a "b"', "label": "1"})


def test_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"id,text\n7,a\n")
    os.close(writing)
    assert list(read_inputs(f"/dev/fd/{reading}", RowFormat(TEXT), Columns())) == [{"text": "a", "id": "7"}]
    os.close(reading)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "no rows"),
        ('text,label\n"a\nb",1\nc\n', "line 4: this row has 1 cells"),
        ("text,label\na, b,1\nc, d,0\n", "line 2: this row has 3 cells.*quotes"),
        ('text,label\na,1\n"b,0\nc,1\n', "line 3: a cell that starts with a quote"),
        ("text,label\na,1\nb,\n", "line 3: the label is missing"),
        ("text,label\na,1\nb,0\nc,NA\n", "line 4: the label is missing"),
        ("text,label\na,1\n ,0\n", "line 3: 'text' is empty"),
        ("text,score\na,1.5\nb,2.5\nc,high\n", "line 4: the label 'high' is not a number"),
        ("text;score\na;1,234\nb;2,500\n", "line 2: the comma in '1,234'"),
        ("text,label,label\na,1,0\n", "no obvious label column"),
        ("text,genre,author\na,b,c\n", "'text', 'genre', 'author'.*--label_column"),
        ("a good film,pos\na bad film,neg\n", "no header, give every column by number"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(30)), "30 different labels.*--problem=regression"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": NaN}\n', "line 2: the label is missing"),
        ('{"text": "a", "label": 1}\n{"text": "b"\n', "line 2: not valid JSON"),
        ("text,label\na,[0 1 0]\nb,[1 0 0]\nc,[1 0]\n", "line 4: the labels have 2 places"),
        ('[\n{"text": "a",\n"label": 1},\n{"label": 1}]', "line 4: 'text' is missing"),
        (b"PK\x03\x04\x14\x00", "not an xlsx workbook.*save the table as CSV"),
        (b"PAR1\x15", "cut short or not a Parquet file"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(save, content, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read_labelled(save(content), Columns(), None)


# Labels


@pytest.mark.parametrize(
    ("content", "label", "given_problem", "problem", "labels"),
    [
        ("text,label\na,1.0\nb,0.0\n", None, None, "classification", ["1", "0"]),
        ("text,label\na,NA\nb,EU\n", None, None, "classification", ["NA", "EU"]),
        ("text,stars\na,1\nb,5\n", None, "regression", "regression", [1.0, 5.0]),
        ("text;score\na;1,5\nb;-2\n", None, None, "regression", [1.5, -2.0]),
        ('{"text": "a", "label": true}\n{"text": "b", "label": 2}', None, None, "classification", ["true", "2"]),
        ('{"text": "a", "tags": ["x", 2]}\n{"text": "b", "tags": []}', None, None, "multi_label", [["x", "2"], []]),
        ("text,tags\na,x | y\nb,\n", None, "multi_label", "multi_label", [["x", "y"], []]),
        ("text,tags\na,\"['x', 'y']\"\nb,[]\n", None, "multi_label", "multi_label", [["x", "y"], []]),
        ("text,Rude,Spam\na,1,TRUE\nb,0,0.0\n", "rude,spam", None, "multi_label", [["Rude", "Spam"], []]),
    ],
)
def test_labels_and_the_problem(save, content, label, given_problem, problem, labels):
    found = read_labelled(save(content), Columns(label=label), given_problem)
    assert (found.problem, [row["label"] for row in found.rows]) == (problem, labels)


@pytest.mark.parametrize("columns", [Columns(), Columns(text="1", label="2")])
def test_a_first_row_that_could_be_a_header_or_an_example_is_not_guessed_at(save, columns):
    rows = "Where is it?,topic\nWhy so late?,complaint\nWhat is it about?,topic\n"
    with pytest.raises(InputError, match=r"'topic' is both in the first row and a label.*--label_column=topic"):
        read_labelled(save(rows), columns, None)
    assert len(read_labelled(save(rows), Columns(label="topic"), None).rows) == 2
    assert len(read_labelled(save(f"text,topic\n{rows}"), columns, None).rows) == 3


@pytest.mark.parametrize(("late", "is_refused"), [("text_pair", True), ("id", True), ("label", False)])
def test_a_field_that_comes_too_late_in_a_pipe_is_refused_if_it_would_be_lost(late, is_refused):
    reading, writing = os.pipe()
    os.write(writing, b'{"text": "a"}\n' * 150 + json.dumps({"text": "b", late: "c"}).encode())
    os.close(writing)
    rows = read_inputs(f"/dev/fd/{reading}", RowFormat(TEXT, may_pair=True), Columns())
    if is_refused:
        with pytest.raises(InputError, match=f"line 151: '{late}' first appears here"):
            list(rows)
    else:
        assert len(list(rows)) == 151
    os.close(reading)


@pytest.mark.parametrize("header", ["", "label,text\n", "0,1\n"])
def test_columns_by_number_keep_the_first_row(save, header):
    found = read_labelled(save(f"{header}question,Why?\n1,No.\n"), Columns(text="2", label="1"), None)
    assert found.rows == [{"text": "Why?", "label": "question"}, {"text": "No.", "label": "1"}]


@pytest.mark.parametrize("test_file", ["ID,Premise,Hypothesis\n9,c,d\n", "id,premise,hypothesis,verdict\n9,c,d,\n"])
def test_the_resolved_columns_read_a_test_file_without_labels(save, test_file):
    train = read_labelled(save("premise,hypothesis,verdict\na,b,yes\n"), Columns(), None)
    assert train.columns == Columns("premise", "hypothesis", "verdict")
    test = read_labelled(save(test_file), train.columns, train.problem, need_labels=False)
    assert test.rows == [{"text": "c", "text_pair": "d", "id": "9"}]


def test_an_empty_pair_column_means_no_pair(save):
    found = read_labelled(save("text_a,text_b,label\na,b,1\n"), Columns(text_pair=""), None)
    assert found.rows == [{"text": "a", "label": "1"}]


@pytest.mark.parametrize(
    ("name", "count", "problem", "columns"),
    [
        ("chinese/chnsenticorp/train.tsv", 9600, "classification", Columns("text_a", "", "label")),
        ("mt-metrics/wmt17-de-en.tsv", 560, "regression", Columns("reference", "candidate", "human_score")),
        ("glue/QNLI/dev.tsv", 5463, "classification", Columns("question", "sentence", "label")),
    ],
)
def test_real_tables_need_no_flags(shared, name, count, problem, columns):
    found = read_labelled(shared / "data" / name, Columns(), None)
    assert (len(found.rows), found.problem, found.columns) == (count, problem, columns)


# Inputs for prediction


@pytest.mark.parametrize("name", ["in.txt", "stdin"])
@pytest.mark.parametrize("first", ["Review, then sign", "text", "[MASK] is here", '"Well," he said', "{braces}"])
def test_lines_are_never_taken_for_a_table(save, name, first):
    lines = [first, "", "Yes, please", "a ||| b"]
    assert [
        row["text"] for row in read_inputs(save("\n".join(lines) + "\n", name), RowFormat(TEXT), Columns())
    ] == lines


@pytest.mark.parametrize(
    ("content", "name", "fields", "rows"),
    [
        ("a ||| b\n\n", "in.txt", PAIR, [{"text": "a", "text_pair": "b"}, {"text": "", "text_pair": ""}]),
        ("index\tsentence\n3\ta\n", "in.txt", TEXT, [{"text": "a", "id": "3"}]),
        ("text\na, b\nc, d\n", "in.csv", TEXT, [{"text": "a, b"}, {"text": "c, d"}]),
        ("id,remark,label\n1,a,\n2,,\n", "in.csv", TEXT, [{"text": "a", "id": "1"}, {"text": "", "id": "2"}]),
        ('{"idx": 1, "context": "c", "question": "q"}', "in", QUESTION, [{"question": "q", "context": "c", "id": 1}]),
    ],
)
def test_inputs(save, content, name, fields, rows):
    assert list(read_inputs(save(content, name), RowFormat(fields), Columns())) == rows


def test_the_format_can_be_forced(save):
    assert len(list(read_inputs(save("id,text\n1,a\n"), RowFormat(TEXT), Columns(), layout="lines"))) == 2
    assert len(list(read_inputs(save("id,text\n1,a\n", "in.txt"), RowFormat(TEXT), Columns(), layout="table"))) == 1


@pytest.mark.parametrize(
    ("content", "name", "fields", "message"),
    [
        ("a ||| b\nc\n", "in.txt", PAIR, "line 2: this model takes two texts"),
        ("A good film\nA bad film\n", "in.csv", TEXT, "no header"),
        ("text,label\na,1\n", "in.csv", PAIR, "no second text column.*`text,text_pair`"),
        ("question,answer\na,b\n", "in.csv", QUESTION, "no column 'context'"),
    ],
)
def test_inputs_that_do_not_fit_the_model(save, content, name, fields, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        list(read_inputs(save(content, name), RowFormat(fields), Columns()))


@pytest.mark.parametrize("header", ["0,1,2", ",0,1", "id,3,1"])
def test_columns_named_by_digits_are_found_again_in_the_next_file(save, header):
    path = save(f"{header}\n0,good film,pos\n1,bad film,neg\n")
    train = read_labelled(path, Columns("2", None, "3"), None)
    assert [(row["text"], row["label"]) for row in train.rows] == [("good film", "pos"), ("bad film", "neg")]
    assert read_labelled(path, train.columns, train.problem).rows == train.rows


def test_choices_are_one_unbroken_series_of_columns(save):
    def read(header):
        return choice_reader().read_file(save(f"question,{header}\nwhy,w,x,y,z\n"), need_labels=False)[0]["choices"]

    assert read("option2,i,option1,notes") == ["y", "w"]
    assert read("B,answer1,A,C") == ["y", "w", "z"]
    assert read("A,B,C,y") == ["w", "x", "y"]
    letters = ",".join("ABCDEFGHIJKL")
    assert choice_reader().read_file(save(f"question,{letters}\nwhy,{letters}\n"), False)[0]["choices"][-1] == "L"
    for header in ("A,B,answer1,answer2", "A,B,C,i", "ending0,ending1,ending3,notes"):
        with pytest.raises(InputError, match="not clear which column is the choices"):
            read(header)
