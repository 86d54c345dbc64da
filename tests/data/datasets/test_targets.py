"""Amounts, several numbers a row, labelling tools' exports and nested fields."""

import gzip
import json

import pytest

from bert_tf import InputError
from bert_tf.data.datasets import glue
from bert_tf.data.datasets.classifier_data import KINDS, ClassifierData
from bert_tf.data.datasets.readers import TableReader, reader_for
from bert_tf.data.tables.columns import Columns
from bert_tf.data.tables.originals import RecordingFile
from bert_tf.tasks.base import RowFormat
from bert_tf.tasks.classification.regression import Regression
from tests.data.datasets.test_labels import labels_in, read, table

PRICES = [60_000 + 20_000 * step for step in range(15)] * 2


def test_round_whole_numbers_of_several_lengths_are_amounts(saved):
    assert labels_in(saved("a.tsv", table(PRICES))) == ("regression", PRICES)
    ages = list(range(18, 60, 3)) * 2
    assert labels_in(saved("b.tsv", table(ages).replace("label", "age")), label_column="age") == ("regression", ages)


def test_amounts_as_a_spreadsheet_shows_them_never_become_classes(saved):
    assert labels_in(saved("a.tsv", table(f"{price:,}".replace(",", "\xa0") for price in PRICES)))[1] == PRICES
    for spelling in ("${}", "{} €", "{}%", "{:,}"):
        with pytest.raises(InputError, match=r"line 2: .* looks like an amount"):
            read(saved("b.tsv", table(map(spelling.format, PRICES))))


@pytest.mark.parametrize(
    ("values", "column"),
    [(range(541_511, 541_531), "label"), (range(4000, 6000, 100), "target"), (range(40), "score")],
)
def test_whole_numbers_that_could_be_codes_are_asked_about(saved, values, column):
    path = saved("a.tsv", table([*values] * 2).replace("label", column))
    with pytest.raises(InputError, match=r"--problem=regression for amounts.*--problem=classification for codes"):
        read(path)
    assert labels_in(path, "classification")[1] == [*map(str, values)] * 2
    assert labels_in(path, "regression")[1] == [*values] * 2


@pytest.mark.parametrize("cells", [[*range(77), 79], range(1, 6), [f"{7 * n:04}" for n in range(20)]])
def test_numbered_classes_and_codes_with_leading_zeros_stay_classes(saved, cells):
    assert labels_in(saved("a.tsv", table([*cells] * 2))) == ("classification", [*map(str, cells)] * 2)


@pytest.mark.parametrize("last", ["Total\t7.5", "Grand total:\t7.50", "Average\t2.5", "合计\t7.5"])
def test_a_row_that_sums_up_the_others_is_no_example(saved, said, last):
    assert labels_in(saved("a.tsv", table([1.5, 2, 4]) + last))[1] == [1.5, 2, 4]
    assert "line 5: skipped" in said()


def test_a_text_may_be_the_word_total(saved):
    assert labels_in(saved("a.tsv", table([1, 0]) + "total\t1"))[1] == ["1", "0", "1"]
    assert labels_in(saved("b.tsv", table([1.5, 2]) + "total\t9"))[1] == [1.5, 2, 9]


@pytest.mark.parametrize("join", ["#".join, lambda names: json.dumps({"choices": names})])
def test_several_labels_as_doccano_and_label_studio_write_them(saved, join):
    lists = [["air"], ["air", "rail, fast"], ["rail, fast"], ["sea"], ["sea", "air"]]
    cells = [join(names) if len(names) > 1 else names[0] for names in lists]
    assert labels_in(saved("a.tsv", table(cells))) == ("multi_label", lists)
    assert labels_in(saved("b.tsv", table(["C", "C#", "F#"]))) == ("classification", ["C", "C#", "F#"])


def task(text, *annotations):
    return {"id": text, "data": {"body": text, "source": "mail"}, "annotations": list(annotations)}


def chosen(*names, **more):
    return {"result": [{"from_name": "kind", "type": "choices", "value": {"choices": list(names)}}], **more}


def test_label_studios_json_export(saved):
    tasks = [
        task("one", chosen("air")),
        task("two", chosen("air", was_cancelled=True), chosen("sea")),
        task("three", chosen("air"), chosen("rail", ground_truth=True)),
    ]
    problem, rows = read(saved("a.json", json.dumps(tasks, indent=1)))
    assert problem == "classification"
    assert [(row["text"], row["label"]) for row in rows] == [("one", "air"), ("two", "sea"), ("three", "rail")]
    several = saved("b.json", json.dumps([tasks[0], task("four", chosen("air", "sea")), task("five", {"result": []})]))
    assert labels_in(several) == ("multi_label", [["air"], ["air", "sea"], []])
    with pytest.raises(InputError, match=r"line 4: the task has no annotation"):
        read(unlabelled := saved("c.jsonl", [*tasks, task("six")]))
    assert labels_in(unlabelled, skip_bad_rows=True)[1] == ["air", "sea", "rail"]


NESTED = [{"pair": {"sides": [f"a{n}", f"b{n}"]}, "labels": {"label": n + 0.5, "binary-label": n}} for n in (0, 1)]
SIDES = {"text_column": "pair.sides.0", "text_pair_column": "pair.sides.1"}


def test_a_dotted_name_reaches_into_an_object(saved):
    lines = "pair\tlabels\n" + "".join(f"{row['pair']}\t{row['labels']}\n" for row in NESTED)
    for path in (saved("a.jsonl", NESTED), saved("a.tsv", lines)):
        problem, rows = read(path, label_column="labels.label", **SIDES)
        assert (problem, rows[1]) == ("regression", {"text": "a1", "text_pair": "b1", "label": 1.5})
        assert labels_in(path, label_column="labels.binary-label", **SIDES) == ("classification", ["0", "1"])
        with pytest.raises(InputError, match=r"no column 'labels\.lable'"):
            read(path, label_column="labels.lable", **SIDES)
        with pytest.raises(InputError, match=r"--label_column=labels\.label"):
            read(path, **SIDES)
    assert labels_in(saved("b.csv", "text,a.b,a\nx,1.5,{}\n"), label_column="a.b")[1] == [1.5]


def test_predict_finds_a_models_nested_columns_and_adds_none_to_the_users_table(saved):
    source = RecordingFile(saved("a.jsonl", NESTED))
    rows = TableReader(RowFormat(columns=("pair.sides.1",))).read_inputs(source)
    assert [both[1:] for both in source.with_originals(rows)] == [({"text": f"b{n}"}, NESTED[n]) for n in (0, 1)]
    assert list(source.header()) == ["pair", "labels"]


MOODS = [{"valence": 4.5, "arousal": 3}, {"valence": 1.2, "arousal": 0.5}]


def test_several_columns_of_amounts_are_a_regression_with_several_outputs(saved):
    path = saved("a.csv", "text,arousal,valence\nlovely,3,4.5\nawful,0.5,1.2\n")
    assert labels_in(path, label_column="valence,arousal") == ("regression", MOODS)
    reader = reader_for(Regression(target_names=("valence", "arousal")))
    assert [row["label"] for row in reader.read_file(path, True)] == MOODS
    assert labels_in(saved("b.jsonl", [{"text": "a", "label": own} for own in MOODS]), "regression")[1] == MOODS
    lists = saved("c.jsonl", [{"text": "a", "label": [*own.values()]} for own in MOODS])
    assert labels_in(lists) == ("regression", [{"0": 4.5, "1": 3}, {"0": 1.2, "1": 0.5}])
    assert read(saved("e.csv", "text,a,b\nx,900.5,0.1\ny,700,0.3\n"), label_column="a,b")[0] == "regression"
    with pytest.raises(InputError, match=r"line 3, 'b': the label is missing"):
        read(saved("d.csv", "text,a,b\nx,2.5,3\ny,4,\n"), label_column="a,b")


def test_shares_are_soft_labels_if_the_user_says_so(saved):
    text, columns = "text,praise,complaint\ngreat,1,0\nslow,0.67,0.83\n", {"label_column": "praise,complaint"}
    shares = [{"praise": 1, "complaint": 0}, {"praise": 0.67, "complaint": 0.83}]
    assert labels_in(saved("a.csv", text), "multi_label", **columns)[1] == shares
    with pytest.raises(InputError, match=r"line 3: 0.67 .*=multi_label.*=regression"):
        read(saved("a.csv", text), **columns)
    with pytest.raises(InputError, match=r"line 4: 'praise' is 67"):
        read(saved("b.csv", text + "odd,67,0\n"), "multi_label", **columns)


@pytest.mark.parametrize("name", ["dev.csv.zst", "dev.tsv.bz2", "dev.ndjson.gz", "DEV.JSON.XZ"])
def test_data_dir_finds_every_compression(saved, tmp_path, name):
    path = saved(name, "")
    assert ClassifierData(dict.fromkeys(KINDS), None, str(tmp_path), None, None, Columns(), None, None).paths == {
        "train": None,
        "dev": str(path),
        "test": None,
    }


def test_a_glue_folder_may_be_compressed(tmp_path):
    (tmp_path / "dev.tsv.gz").write_bytes(gzip.compress(b"sentence\tlabel\nfine\t1\n"))
    assert glue.find_task("SST-2").splits("dev")[0].read(tmp_path) == [{"text": "fine", "id": 0, "label": "1"}]
