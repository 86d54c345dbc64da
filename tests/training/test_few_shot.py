"""Training from class names and unlabelled text, and choosing the texts to label next."""

import csv
import json

import numpy as np
import pytest

import bert_tf
from bert_tf.data.datasets import label_descriptions
from bert_tf.data.tables.options import TableOptions
from bert_tf.distribute import devices
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.supervised import TrainingSetup
from bert_tf.training.few_shot import extra_rows, label_names, propagation, to_label
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.run_folder import RunFolder
from tests import toys


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *(("card_arrival", "card arrival"), ("CardArrival", "card arrival"), ("Sci/Tech", "sci tech"), ("好", "好")),
        *(("3d printing", "3d printing"), ("物流问题", "物流问题"), ("IT", "it")),
        *((empty, "") for empty in ("0", "-1", "1.0", "B", "LABEL_0", "class 2", "AB12", "True", "no", "类别1", "A类")),
    ],
)
def test_a_name_is_used_only_if_it_says_something(name, words):
    assert label_names.as_words(name) == words


def test_descriptions_read_alike_from_any_source(saved):
    wanted = {"billing": "charges, refunds", "物流": "快递太慢"}
    sources = [
        wanted,
        "billing=charges, refunds,物流=快递太慢",
        "billing=charges, refunds，物流=快递太慢",
        "物流：快递太慢; billing: charges, refunds",
        '"charges, refunds", 快递太慢',
        str(saved("a.csv", 'Label,Description\nbilling,"charges, refunds"\n物流,快递太慢\n')),
        saved("a.json", json.dumps(wanted, indent=2)),
        saved(
            "a.jsonl",
            [
                {"name": "billing", "text": "charges,"},
                {"name": "billing", "text": "refunds"},
                {"name": "物流", "text": "快递太慢"},
            ],
        ),
    ]
    for source in sources:
        assert label_descriptions.read(source, list(wanted), TableOptions()) == wanted
    with pytest.raises(bert_tf.InputError, match="lists 3 descriptions for 2"):
        label_descriptions.read("charges, refunds, 快递太慢", list(wanted), TableOptions())
    with pytest.raises(bert_tf.InputError, match=r"describes \['biling'\]"):
        label_names.class_texts(["billing", "other"], [], {"biling": "charges"})


def clusters(sizes, spread=0.15):
    """Vectors around one axis for each class, and their classes."""
    classes = np.arange(len(sizes)).repeat(sizes)
    noise = np.random.default_rng(0).normal(0, spread, (len(classes), 16))
    return propagation.directions(np.eye(16)[classes] + noise), classes


def test_spreading_mends_noisy_guesses_and_leaves_uneven_classes_uneven():
    vectors, classes = clusters([300, 30, 30, 0])
    random = np.random.default_rng(1)
    guessed = np.where(random.random(len(classes)) < 0.6, classes, random.integers(3, size=len(classes)))
    first = np.eye(4)[guessed] * 0.85 + [0.05, 0.05, 0.05, 0]
    spread = propagation.propagate(vectors, propagation.nearest(vectors, 40), np.zeros(first.shape), first)
    assert np.mean(guessed == classes) < 0.8 < 0.97 < np.mean(spread.argmax(1) == classes)
    assert not spread[:, 3].any()  # a class with no row and no name is never guessed


def test_the_texts_to_label_are_unsure_and_unlike_each_other_and_the_labelled():
    vectors, classes = clusters([40] * 5, spread=0.03)
    probabilities = np.where((classes == 4)[:, None], [0.99, 0.01], [0.5, 0.5])
    picks = to_label.choose(vectors, propagation.nearest(vectors, 40), probabilities, np.array([0]), 1000)
    assert sorted(classes[picks[:3]]) == [1, 2, 3]
    assert sorted(picks) == list(range(1, 200))


def test_unlabelled_texts_are_used_once_and_never_if_they_are_scored():
    texts = [{"text": text} for text in ("New", "new ", " ", "TRAINED", "dev", "to answer")]
    train, dev = ([{"text": text, "label": "a"}] for text in ("trained", "dev"))
    splits = Splits(train, {"": dev}, {"": [{"text": "to answer"}]}, texts)
    assert extra_rows.unlabelled_rows(splits, 0) == [{"text": "New"}, {"text": "to answer"}]


def planned(vectors, labels, name_vectors):
    """The extra rows of texts that have these vectors. The first ones have labels."""
    rows = [{"text": str(index)} for index in range(len(vectors))]
    labelled = [row | {"label": label} for row, label in zip(rows, labels, strict=False)]
    setup = TrainingSetup(toys.stored({}, {"any": 0}), labelled, unlabelled=rows[len(labels) :])
    extra = extra_rows.ExtraRows(Classification.for_training(setup), setup, devices.for_serving(), 0)
    extra.probe._reading = {"mean": np.r_[vectors, name_vectors]}, {}
    return extra


def test_names_and_self_training_are_chosen_only_where_they_help():
    vectors, classes = clusters([200, 200])
    order = np.random.default_rng(0).permutation(400)
    vectors, labels, names = vectors[order], np.array(["bad", "good"])[classes[order]].tolist(), np.eye(16)[:2]
    options = FineTuningOptions()
    assert planned(vectors, labels[:6], names).choices(options) == {"use_label_names": True, "self_training": True}
    assert planned(vectors, labels[:6], names[::-1]).choices(options) == {"self_training": True}  # they mislead
    # Here the class is a faint direction, so a text's neighbours say little about it.
    vectors = np.random.default_rng(0).normal(size=(400, 16)) * np.r_[0.3, np.ones(15)]
    vectors[:, 0] += 0.4 * np.sign(vectors[:, 0])
    labels = np.where(vectors[:, 0] > 0, "good", "bad").tolist()
    assert planned(vectors, labels[:80], names).choices(options) == {}


def test_a_held_out_rows_label_has_no_part_in_the_pseudo_labels(tmp_path):
    vectors, classes = clusters([50, 50], spread=0.5)
    order = np.r_[0:100:5, np.setdiff1d(range(100), range(0, 100, 5))]
    labels, chosen = np.array(["0", "1"])[classes[order[:20]]], np.arange(20) % 2 == 0
    options, run = FineTuningOptions(self_training=True), RunFolder(tmp_path)

    def pseudo_labels(labels):
        added = planned(vectors[order], labels.tolist(), vectors[:0]).added(options, chosen, run)
        return [(row["text"], row["label"]) for row in added.rows]

    assert pseudo_labels(labels) == pseudo_labels(np.where(chosen, labels, labels[::-1]))
    assert pseudo_labels(labels) != pseudo_labels(np.where(chosen, labels[::-1], labels))


TOPICS = {
    "food": ("pizza", "soup", "bread", "cheese", "dinner", "rice"),
    "sports": ("football", "tennis", "hockey", "basketball", "cricket", "rugby"),
}
TRUTH = {f"{a} and {b}": label for label, words in TOPICS.items() for a in words for b in words if a != b}


@pytest.mark.slow
def test_from_names_alone_to_a_second_round(tiny, cli, saved, tmp_path):
    texts = saved("texts.csv", "\n".join(["kind,msg", *(f"x,{text}" for text in (*TRUTH, "=pizza+1"))]))
    flags = {"init_checkpoint": tiny, "labels": "food,sports", "unlabelled_file": texts, "num_train_steps": 2}
    flags |= {"text_column": "msg"}
    said = cli("classify", **flags, num_to_label=100, output_dir=(run := tmp_path / "run"))
    answers = bert_tf.load(run).predict(["cake and pasta", "baseball and golf"])
    assert [answer["label"] for answer in answers] == ["food", "sports"]
    assert not {"eval_results.txt", "report.html"} & {path.name for path in run.iterdir()}
    assert "the accuracy is unknown" in said.err

    with (run / "to_label.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["msg", "label", "suggested_label"]
    assert {row["msg"] for row in rows} == {*TRUTH, " =pizza+1"}  # which a spreadsheet takes for text
    assert all(not row["label"] and row["suggested_label"] == TRUTH.get(row["msg"], "food") for row in rows)

    # It is filled in where it lies, and the run is made again over it.
    filled = "".join(f"{row['msg']},{row['suggested_label']},food\n" for row in rows[:12])
    (run / "to_label.csv").write_text(filled := f"msg,label,suggested_label\n{filled}")
    cli("classify", **flags, train_file=run / "to_label.csv", dev_fraction=0, overwrite=True, output_dir=run)
    assert (run / "to_label.csv").read_text() == filled
    with (run / "to_label_2.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["msg"] for row in csv.DictReader(file)} == {row["msg"] for row in rows[12:]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["0", "1"]}, r"the names \['0', '1'\] do not say"),
        ({}, "Name them in --labels"),
        ({"labels": ["good", "bad"], "class_weights": "balanced"}, "there are none"),
        ({"labels": ["good", "bad", "other"], "none_label": "other"}, "nothing shows the model"),
        ({"labels": ["good", "bad"], "unlabelled": [("good", "film")]}, "are pairs"),
        ({"task": "regression", "train": [("a", 0.5), ("b", 1.5)]}, "one class each"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(options, message, tmp_path):
    toys.model().save(tmp_path)
    with pytest.raises(bert_tf.InputError, match=message):
        bert_tf.fine_tune(tmp_path, max_seq_length=16, **{"unlabelled": ["good film", "bad film"]} | options)
