"""GLUE and XNLI from files and from TFDS."""

import csv
import sys

import numpy as np
import pytest

from bert_tf.data.datasets import tfds
from bert_tf.data.datasets.classifier_data import KINDS, ClassifierData
from bert_tf.data.datasets.glue import find_task, task_of_tfds, write_submission
from bert_tf.data.tables.columns import Columns
from bert_tf.errors import InputError
from tests import local_tfds


def split(task, kind="dev"):
    return find_task(task).splits(kind)[0]


def write(path, *lines):
    """Writes a line for each argument, with a tab for each `|`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(line.replace("|", "\t") + "\n" for line in lines), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("task", "kind", "count", "texts", "label"),
    [
        ("CoLA", "train", 8551, [3], 1),
        ("CoLA", "dev", 1043, [3], 1),
        ("CoLA", "test", 1063, [1], None),
        ("SST-2", "dev", 872, [0], 1),
        ("SST-2", "test", 1821, [1], None),
        ("RTE", "train", 2490, [1, 2], 3),
        ("RTE", "dev", 277, [1, 2], 3),
        ("RTE", "test", 3000, [1, 2], None),
        ("WNLI", "train", 635, [1, 2], 3),
        ("WNLI", "test", 146, [1, 2], None),
        ("QNLI", "dev", 5463, [1, 2], 3),
        ("MNLI", "train", 1, [8, 9], -1),
    ],
)
def test_real_files_give_what_splitting_at_tabs_gives(shared, task, kind, count, texts, label):
    lines = (shared / "data/glue" / task / f"{kind}.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    expected = [
        dict(zip(("text", "text_pair"), (cells[i] for i in texts), strict=False))
        | {"id": index}
        | ({} if label is None else {"label": cells[label]})
        for index, cells in enumerate(line.split("\t") for line in lines[-count:])
    ]
    assert split(task, kind).read(shared / "data/glue" / task) == expected


def test_mnli_has_two_dev_and_two_test_sets_found_from_the_parent_folder(shared):
    dev, test = (find_task("mnli").splits(kind) for kind in ("dev", "test"))
    assert [(one.suffix, one.read(shared / "data/glue")[0]["label"]) for one in dev] == [
        ("", "neutral"),
        ("_mismatched", "contradiction"),
    ]
    assert [one.submission_name for one in test if one.path(shared / "data/glue")] == ["MNLI-m.tsv", "MNLI-mm.tsv"]
    assert not split("qnli", "train").path(shared / "data/glue")


@pytest.mark.parametrize(("task", "separator", "encoding"), [("RTE", "\t", "utf-16"), ("CoLA", ";", "utf-8-sig")])
def test_a_file_saved_again_from_a_spreadsheet(shared, tmp_path, task, separator, encoding):
    original = shared / "data/glue" / task / "dev.tsv"
    with open(tmp_path / "dev.tsv", "w", encoding=encoding, newline="") as stream:
        lines = original.read_text(encoding="utf-8").split("\n")
        csv.writer(stream, delimiter=separator).writerows(line.split("\t") for line in lines)
    assert split(task).read(tmp_path) == split(task).read_file(original)


def test_task_names():
    assert [find_task(name).name for name in ("sst2", "SST-2", "sts-b", "COLA")] == ["SST-2", "SST-2", "STS-B", "CoLA"]
    assert [task_of_tfds(name).name for name in ("glue/mrpc", "glue/stsb:2.0.0", "xnli")] == ["MRPC", "STS-B", "XNLI"]
    assert task_of_tfds("imdb_reviews") is task_of_tfds("super_glue/rte") is None
    with pytest.raises(InputError, match=r"--task_name=sst5 .* SST-2"):
        find_task("sst5")


def test_mrpc_stsb_and_ax(tmp_path):
    write(
        tmp_path / "MRPC/dev.tsv", "\ufeffQuality|#1 ID|#2 ID|#1 String|#2 String", '1|7|8|"So, he said|b', '0|1|2|c|d"'
    )
    header = "index|genre|filename|year|old_index|source1|source2|sentence1|sentence2|score"
    write(tmp_path / "STS-B/dev.tsv", header, "0|g|f|2012|1|x|y|a|b|5.000")
    write(tmp_path / "diagnostic/diagnostic.tsv", "index|sentence1|sentence2", "4|a|b")
    assert split("mrpc").read(tmp_path) == [
        {"text": '"So, he said', "text_pair": "b", "label": "1", "id": 0},
        {"text": "c", "text_pair": 'd"', "label": "0", "id": 1},
    ]
    assert split("stsb").read(tmp_path) == [{"text": "a", "text_pair": "b", "label": 5.0, "id": 0}]
    assert split("ax", "test").read(tmp_path) == [{"text": "a", "text_pair": "b", "id": 4}]
    assert find_task("ax").splits("train") == []


def test_qqp_rows_are_joined_or_reported(tmp_path, caplog):
    header = "id|qid1|qid2|question1|question2|is_duplicate"
    write(tmp_path / "dev.tsv", header, "1|1|2|a", "b|c|1", "2|3|4|cut", "3|5|6|d|e|0", "tail|0", "4|7|8|f|g", "h|1")
    rows = split("qqp").read(tmp_path)
    assert [(row["text"], row["text_pair"], row["label"]) for row in rows] == [
        ("a b", "c", "1"),
        ("d", "e", "0"),
        ("f", "g h", "1"),
    ]
    assert "skipped 2 broken lines: 4, 6" in caplog.text


def test_xnli_takes_one_language(tmp_path):
    write(tmp_path / "multinli/multinli.train.zh.tsv", "premise|hypo|label", "甲|乙|contradictory")
    header = "language|gold_label|a|b|c|d|sentence1|sentence2|promptID"
    write(tmp_path / "xnli.dev.tsv", header, "de|neutral|||||eins|zwei|1", "zh|entailment|||||一|二|1")
    assert split("xnli", "train").read(tmp_path) == [
        {"text": "甲", "text_pair": "乙", "label": "contradiction", "id": 0}
    ]
    assert split("xnli").read(tmp_path) == [{"text": "一", "text_pair": "二", "label": "entailment", "id": 0}]
    with pytest.raises(InputError, match="no rows in the language 'fr'"):
        find_task("xnli", language="fr").splits("dev")[0].read(tmp_path)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["sentence|label", "a|1", "b|2"], "line 3: SST-2 has the labels 0, 1, not '2'"),
        (["sentence|label", "a|1", "b"], "line 3: this row has 1 cells"),
        (["index|sentence", "0|a"], "should have SST-2's columns sentence, label"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, lines, message):
    with pytest.raises(InputError, match=f"dev.tsv.*{message}"):
        split("sst2").read_file(write(tmp_path / "dev.tsv", *lines))


def test_a_submission_keeps_the_index_and_clips_similarities(tmp_path):
    write_submission(tmp_path / "a.tsv", [{"id": 2}, {"id": 0}, {"id": 1}], [5.4, -0.1, np.float32(2.5)])
    write_submission(tmp_path / "b.tsv", [{}], ["neutral"])
    assert (tmp_path / "a.tsv").read_text() == "index\tprediction\n2\t5.000\n0\t0.000\n1\t2.500\n"
    assert (tmp_path / "b.tsv").read_text() == "index\tprediction\n0\tneutral\n"


# TFDS


@pytest.fixture
def features(monkeypatch):
    """`tfds.features`, with TFDS cut off from the network."""
    local_tfds.go_offline(monkeypatch)
    return sys.modules["tensorflow_datasets"].features


@pytest.mark.parametrize(("config", "kinds"), [("rte", ["dev"]), ("wnli", ["dev", "test"]), ("mnli", ["dev"])])
def test_tfds_gives_the_rows_of_the_files(shared, tmp_path, features, config, kinds):
    name, folder = f"glue/{config}", shared / "data/glue"
    splits = [one for kind in kinds for one in task_of_tfds(name).splits(kind)]
    local_tfds.build_glue(tmp_path, config, {one.tfds_split: one.path(folder) for one in splits})
    for one in splits:
        assert one.read_tfds(name, str(tmp_path)) == one.read(folder)
    with pytest.raises(InputError, match=r"no split 'train'\. It has .*validation"):
        split(config, "train").read_tfds(name, str(tmp_path))


@pytest.mark.parametrize("config", ["cola", "sst2", "mrpc", "qqp", "stsb", "mnli", "qnli", "rte", "wnli", "ax"])
def test_feature_and_class_names_are_those_of_the_real_builder(features, config):
    from tensorflow_datasets.text.glue import Glue

    theirs, ours = Glue.builder_configs[config], find_task(config)
    assert tuple(theirs.text_features) == (ours.tfds_texts or ours.text_columns)
    if ours.tfds_labels:  # TFDS reads a file's 0 and 1 as positions in its list
        assert tuple(theirs.label_classes) == ours.tfds_labels
    else:
        assert sorted(theirs.label_classes or ()) == list(ours.labels)


def test_xnli_from_tfds(tmp_path, features):
    layout = {
        "premise": features.Translation(["de", "zh"]),
        "hypothesis": features.TranslationVariableLanguages(["de", "zh"]),
        "label": features.ClassLabel(names=["entailment", "neutral", "contradiction"]),
    }
    example = {"premise": {"de": "eins", "zh": "一"}, "hypothesis": {"zh": "二", "de": "zwei"}, "label": 0}
    local_tfds.build(tmp_path, "xnli", layout, {"validation": [example]})
    rows = split("xnli").read_tfds("xnli", str(tmp_path))
    assert rows == [{"text": "一", "text_pair": "二", "label": "entailment", "id": 0}]
    data = ClassifierData(dict.fromkeys(KINDS), find_task("xnli"), None, "xnli", str(tmp_path), Columns(), None, None)
    assert data.has("dev") and not data.has("train")


def test_any_text_data_set_comes_as_plain_values(tmp_path, features):
    layout = {
        "text": features.Text(),
        "score": np.float32,
        "tags": features.Sequence(features.ClassLabel(names=["x", "y"])),
        "answers": features.Sequence({"text": features.Text(), "start": np.int32}),
    }
    example = {"text": "é", "score": 3.8, "tags": ["y", "x"], "answers": {"text": ["a"], "start": [4]}}
    local_tfds.build(tmp_path, "notes", layout, {"train": [example]})
    assert list(tfds.read_split("notes", "train", str(tmp_path))) == [example]
    data = ClassifierData(tfds_name="notes", tfds_data_dir=str(tmp_path), columns=Columns(label="tags"))
    rows = data.read("train")[""]
    assert (data.problem, rows) == ("multi_label", [{"text": "é", "label": ["y", "x"]}])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_set", "nor known to TFDS"),
        ("glue/nothing", "nor known to TFDS"),
        ("two words", "not a TFDS name"),
        ("someone:their_set", "community data set"),
        ("glue/rte", "could not be downloaded.*the tests have no network"),
    ],
)
def test_a_data_set_that_cannot_be_had(tmp_path, features, name, message):
    with pytest.raises(InputError, match=f"--tfds_name={name} .*{message}"):
        tfds.split_names(name, str(tmp_path))


def test_without_the_package_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match="pip install tensorflow-datasets"):
        tfds.split_names("glue/rte", str(tmp_path))


def test_a_task_refuses_the_flags_that_it_would_ignore():
    def data(columns, problem):
        return ClassifierData({}, find_task("STS-B"), None, None, None, columns, problem, None)

    assert data(Columns(), None).problem == data(Columns(), "regression").problem == "regression"
    for flags in ((Columns(), "classification"), (Columns(label="genre"), None), (Columns(text_pair=""), None)):
        with pytest.raises(InputError, match="STS-B is regression, with fixed columns"):
            data(*flags)
