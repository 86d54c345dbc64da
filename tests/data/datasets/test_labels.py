"""A classifier's labels and rows, in the shapes that people's tools write."""

import json

import openpyxl
import pytest

from bert_tf import InputError
from bert_tf.data.datasets.classifier_data import ClassifierData
from bert_tf.data.datasets.readers import TableReader, reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Row
from bert_tf.tasks.registry import TASKS
from tests import toys

LISTS = [["rail"], ["air", "rail"], [], ["sea"]]


def classifier_data(problem, options, labels=()):
    return ClassifierData(columns=options.columns, problem=problem or None, options=options, labels=tuple(labels))


def read(path, problem="", **options) -> tuple[str, list[Row]]:
    reader = classifier_data(problem, TableOptions(**options))
    rows = reader.read_file(path, True)
    return reader.problem, rows


def labels_in(path, problem="", **options):
    problem, rows = read(path, problem, **options)
    return problem, [row["label"] for row in rows]


def table(cells):
    return "text\tlabel\n" + "".join(f"trip {number}\t{cell}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize("spell", [repr, json.dumps, lambda names: repr(names).replace(",", ""), tuple, set])
def test_a_list_in_a_cell_is_several_labels(saved, tmp_path, spell):
    book = openpyxl.Workbook()
    for row in [("text", "labels"), *((f"trip {n}", str(spell(names))) for n, names in enumerate(LISTS))]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for path in (saved("a.tsv", table(map(spell, LISTS))), tmp_path / "a.xlsx"):
        assert labels_in(path) == ("multi_label", LISTS)


def test_lists_of_0_and_1_are_a_class_for_each_place(saved):
    hot = [[0, 1], [1, 0], [1, 1], [0, 0]]
    for path in (saved("a.jsonl", [{"text": str(own), "labels": own} for own in hot]), saved("a.tsv", table(hot))):
        assert labels_in(path) == ("multi_label", [["1"], ["0"], ["0", "1"], []])
    ids = saved("ids.jsonl", [{"text": str(own), "labels": own} for own in ([0], [0, 1], [1])])
    assert labels_in(ids)[1] == [["0"], ["0", "1"], ["1"]]


def test_a_dev_file_lists_ids_if_the_training_file_did(saved):
    reader = classifier_data("", TableOptions())
    reader.read_file(saved("train.tsv", table([[0, 1], [1], [2]])), True)
    assert [row["label"] for row in reader.read_file(saved("dev.tsv", table([[0, 1]] * 2)), True)] == [["0", "1"]] * 2


def test_a_class_is_ignored_by_its_place(saved):
    assert labels_in(saved("a.tsv", table([[0, 1], [1, 0], [0, 0]])), ignore_labels=("0",))[1] == [["1"], []]


def test_ids_with_commas_get_both_readings_and_each_flag_works(saved):
    path = saved("a.tsv", table(["3", "12,40", "7", "9", "2,5"]))
    with pytest.raises(InputError, match=r"line 3.*classes 12 and 40.*=multi_label.*=regression"):
        read(path)
    assert labels_in(path, "multi_label")[1] == [["3"], ["12", "40"], ["7"], ["9"], ["2", "5"]]
    assert labels_in(path, "regression")[1] == [3, 12.4, 7, 9, 2.5]
    assert labels_in(saved("b.tsv", table(["3,5", "4,0", "2,25"]))) == ("regression", [3.5, 4, 2.25])


@pytest.mark.parametrize("mark", ["|", ";"])
def test_labels_that_a_list_mark_joins_are_several_unless_the_user_says_otherwise(saved, said, mark):
    path = saved("a.tsv", table(["air", f"Air{mark}sea", "sea"]))
    assert labels_in(path) == ("multi_label", [["air"], ["Air", "sea"], ["sea"]])
    assert labels_in(path, "classification")[1] == ["air", f"Air{mark}sea", "sea"]
    assert f"'Air{mark}sea' is one class" in said()


@pytest.mark.parametrize("joined", ["air、sea", "air/sea", "air+sea", "air sea", "air|rail"])
def test_a_label_that_may_be_one_or_several_gets_both_readings(saved, joined):
    path = saved("a.tsv", table(["air", joined, "sea"]))
    with pytest.raises(InputError, match=r"line 3.*--problem=classification for one, or --problem=multi_label"):
        read(path)
    assert labels_in(path, "classification")[1] == ["air", joined, "sea"]
    assert labels_in(path, "multi_label")[1] == [["air"], ["air", joined[4:]], ["sea"]]


def test_names_with_marks_in_them_are_plain_classes(saved):
    names = ["Sci/Tech", "very good", "good", "C++", "C", "rock & roll"]
    assert labels_in(saved("a.tsv", table(names))) == ("classification", names)


def classes_in(saved, train, dev, problem="", labels=()):
    """The task's labels, and the class of each dev row."""
    reader = classifier_data(problem, TableOptions(), labels)
    task = toys.task_for(Classification, reader.read_file(saved("train.tsv", table(train)), True), labels=labels)
    dev_rows = reader.read_file(saved("dev.tsv", table(dev)), True)
    return task.labels, [task.labels[index] for index in task.targets(dev_rows)]


def test_codes_stay_apart_as_they_are_written(saved):
    codes = ["250", "250.0", "250.00", "E8"]
    assert classes_in(saved, codes, ["250.00"], "classification") == (tuple(codes), ["250.00"])
    with pytest.raises(InputError, match=r"not trained on: \['250.00'\]"):
        classes_in(saved, ["250.0", "V58", "E8"], ["250.00"])
    assert labels_in(saved("a.tsv", table(codes)), "classification", ignore_labels=("250.0",))[1] == [
        *("250", "250.00", "E8")
    ]


def test_codes_are_not_taken_for_amounts_on_a_guess(saved):
    codes = ["250.0", "401.9", "250.00"]
    with pytest.raises(InputError, match=r"line 4: .*'250.00' and '250.0'.*=regression.*=classification"):
        read(saved("a.tsv", table(codes)))
    assert labels_in(saved("a.tsv", table(codes)), "regression")[1] == [250, 401.9, 250]
    assert labels_in(saved("b.tsv", table(["4", "4.0", "3.5"]))) == ("regression", [4, 4, 3.5])


def test_a_whole_number_in_two_spellings_gets_both_readings_and_each_works(saved):
    train = ["0", "1", "1.0"]
    with pytest.raises(InputError, match=r"'1' and '1.0' could be one number.*--labels=0,1\. .*--labels=0,1,1.0\."):
        classes_in(saved, train, train)
    assert classes_in(saved, train, train, labels=("0", "1"))[1] == ["0", "1", "1"]
    assert classes_in(saved, train, train, labels=train)[1] == train


@pytest.mark.parametrize(("train", "dev"), [(["0", "1"], ["1.0", "0.0"]), (["0.0", "1.0"], ["1", "0"])])
def test_the_decimal_that_pandas_adds_makes_no_other_class(saved, train, dev):
    assert classes_in(saved, train, dev) == (("0", "1"), ["1", "0"])


def test_a_mark_for_no_label_gets_both_readings_and_each_works(saved, said):
    path = saved("a.tsv", table(["yes", "no", "N/A", "yes", "no"]))
    with pytest.raises(InputError, match=r"--ignore_labels='n/a' to leave.*--problem=classification to keep"):
        read(path)
    assert len(read(path, "classification")[1]) == 5
    assert labels_in(path, ignore_labels=("n/a",))[1] == ["yes", "no", "yes", "no"]
    assert "left out 1 of 5 rows, labelled n/a" in said()


@pytest.mark.parametrize("labels", [["1", "0", "-1", "1", "0"], ["yes", "no", "unknown", "yes", "no"]])
def test_a_rare_class_with_an_ordinary_name_is_a_class(saved, labels):
    assert labels_in(saved("a.tsv", table(labels)))[1] == labels


def test_an_ignored_label_takes_its_other_spellings_along_unless_they_are_classes(saved):
    path, options = saved("a.tsv", table(["skip", "Skip", "SKIP\u200b", "a"])), TableOptions(ignore_labels=("skip",))
    assert [row["label"] for row in classifier_data("", options).read_file(path, True)] == ["a"]
    assert [row["label"] for row in classifier_data("", options, ["Skip", "a"]).read_file(path, True)] == ["Skip", "a"]


def test_an_unused_column_and_the_conflicts_that_it_leaves_are_named(saved, said):
    rows = [{"text": "It fell.", "aspect": {"of": thing}, "label": thing} for thing in ("price", "rain")]
    toys.task_for(Classification, read(saved("a.jsonl", rows))[1])
    assert "unused: 'aspect'" in said()
    assert "conflicting labels: 1, such as 'It fell.', which is both 'price' and 'rain'" in said()


def test_a_field_that_first_appears_late_is_read(saved, said):
    rows = [{"text": f"trip {n}"} for n in range(150)] + [{"id": "last", "text": "a", "text_pair": "b"}]
    wanted = Classification(labels=("a", "b")).row_format
    assert list(TableReader(wanted).read_inputs(saved("a.jsonl", rows))) == rows
    assert "WARNING" not in said()


def test_a_first_row_with_no_label_is_no_title(saved):
    path = saved("a.csv", "lovely trip,\nlate again,bad\non time,good\n")
    with pytest.raises(InputError, match="line 1: the label is missing"):
        read(path, text_column="1", label_column="2")


def test_a_title_with_a_comma_is_no_header(saved):
    path = saved("a.csv", "Trips, by month\n\ntext,label\nlate again,bad\non time,good\n")
    assert read(path)[1] == [{"text": "late again", "label": "bad"}, {"text": "on time", "label": "good"}]


def test_any_delimiter_can_be_named_and_is_advised(saved):
    path = saved("a.txt", "Costs rose , as feared .@bad\nIt is a bank .@neutral\nCosts fell .@good\n")
    with pytest.raises(InputError, match="--delimiter"):
        read(path)
    rows = read(path, delimiter="@")[1]
    assert len(rows) == 3 and rows[0] == {"text": "Costs rose , as feared .", "label": "bad"}


def test_bad_rows_are_counted_together_or_left_out(saved, said):
    path = saved("a.csv", "text,label\nlate,bad\n,good\nfull,\na,b,c\non time,good\n")
    with pytest.raises(InputError, match=r"(?s)3 bad rows of 5.*line 3.*line 4.*line 5.*--skip_bad_rows"):
        read(path)
    assert [row["text"] for row in read(path, skip_bad_rows=True)[1]] == ["late", "on time"]
    assert "left out 3 bad rows of 5" in said()


def test_a_folder_for_each_class(saved, tmp_path):
    for name, text in {
        "warm/a.txt": "Sun.\r\nSand.\r\n",
        "冷/2019/b": "雪",
        "warm/.DS_Store": "x",
        "README": "x",
    }.items():
        saved(f"texts/{name}", text)
    assert read(tmp_path / "texts")[1] == [
        {"id": "warm/a.txt", "text": "Sun.\nSand.", "label": "warm"},
        {"id": "冷/2019/b", "text": "雪", "label": "冷"},
    ]
    saved("splits/train/warm/a.txt", "Sun.")
    with pytest.raises(InputError, match="holds train, which are not classes"):
        read(tmp_path / "splits")


def test_onestop_has_189_articles_a_level(shared):
    labels = labels_in(shared / "data/documents/onestop")[1]
    assert [labels.count(label) for label in set(labels)] == [189, 189]


@pytest.mark.parametrize(
    ("task", "content", "shape"),
    [
        ("", "__label__air is it on time?\n__label__sea how rough is it?\n", "`text,label`"),
        ("question_answering", [{"header": {"split": "dev"}}, {"context": "a", "qas": []}], '{"question": '),
        (
            "multiple_choice",
            [{"article": "a", "questions": ["b"], "options": [["c", "d"]], "answers": ["A"]}],
            "choices",
        ),
    ],
)
def test_a_shape_that_has_no_reader_is_shown_the_one_expected_and_no_flag(saved, task, content, shape):
    reader = reader_for(TASKS[task]) if task else ClassifierData()
    with pytest.raises(InputError) as caught:
        reader.read_file(saved("a.txt" if not task else "a.jsonl", content), True)
    assert shape in str(caught.value) and " --" not in str(caught.value)
