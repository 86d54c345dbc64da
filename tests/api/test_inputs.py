"""Python takes what the commands take, and answers alike."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.evaluation.plots import short_names
from bert_tf.prediction import rows as prediction
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from tests import toys

FRAME = pd.DataFrame({"ask": ["good film", "bad", "the film"], "told": ["好", "差 film", "a"], "kind": ["y", "n", "y"]})
COLUMNS = {"text_column": "ask", "text_pair_column": "told", "label_column": "kind"}
SHORT = {"num_train_steps": 2, "train_batch_size": 2, "max_seq_length": 12, "learning_rate": 0.01, "auto": False}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    toys.model(num_hidden_layers=1).save(folder := tmp_path_factory.mktemp("base"))
    return folder


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    FRAME.to_csv(path := tmp_path_factory.mktemp("table") / "train.csv", index=False)
    return path


@pytest.fixture(scope="module")
def run(base, table, tmp_path_factory):
    flags = {"init_checkpoint": base, "train_file": table, "dev_file": table} | COLUMNS | SHORT
    return toys.trained_by("classify", tmp_path_factory.mktemp("run"), flags)


def test_a_loaded_model_a_path_and_a_frame_train_as_the_command_does(base, table, run, tmp_path, said):
    bert_tf.fine_tune(bert_tf.load(base), train=FRAME, dev=str(table), output_dir=tmp_path, **COLUMNS, **SHORT)
    assert toys.trained_alike(run, tmp_path)
    assert toys.eval_results(tmp_path) == pytest.approx(toys.eval_results(run), abs=1e-5)
    assert "text from 'ask', pair from 'told', label from 'kind'" in said()
    assert "The problem is classification. 2 classes: 'y' 2, 'n' 1." in said()
    assert 'as read: {"text": "good film", "text_pair": "好", "label": "y"}' in said()


def test_every_spelling_of_a_pair_gets_the_commands_answer(cli, run, table):
    expected = [json.loads(line) for line in cli("predict", model=run, input_file=table).out.splitlines()]
    model, pairs = bert_tf.load(run), list(zip(FRAME.ask, FRAME.told, strict=True))
    assert len({answer["scores"]["y"] for answer in expected}) == 3
    for rows in (FRAME, table, pairs, [" ||| ".join(pair) for pair in pairs], FRAME.to_dict("records")):
        assert model.predict(rows) == expected


def test_a_frame_of_references_is_scored_by_its_rows(base):
    model = bert_tf.load(base)
    assert model.score(FRAME.ask, FRAME[["ask", "told"]]) == model.score(list(FRAME.ask), FRAME[["ask", "told"]].values)
    assert [row["f1"] for row in model.score(FRAME.ask, FRAME[["told", "ask"]])] == pytest.approx([1] * 3, abs=1e-5)


def test_a_frame_is_read_as_its_file_would_be(base):
    both = pd.DataFrame({"id": ["a", "b"], "candidate": ["good", "bad"], "reference": ["the film", "南京"]})
    model = bert_tf.load(base)
    assert model.score(both, both) == model.score(["good", "bad"], ["the film", "南京"])
    with pytest.raises(bert_tf.InputError, match="--problem=multi_label") as caught:
        bert_tf.fine_tune(base, train=pd.DataFrame({"text": ["a", "b"], "label": ["['x', 'y']", "[]"]}))
    assert "--problem is task" in caught.value.__notes__[0]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gives_nearly_the_same_answers(cli, run, table, dtype):
    exact = [answer["scores"]["y"] for answer in bert_tf.load(run).predict(table)]
    model = bert_tf.load(run, dtype=dtype)
    half = [answer["scores"]["y"] for answer in model.predict(table)]
    assert half != exact and half == pytest.approx(exact, abs=0.02) and model.embed(["a"]).dtype == np.float32
    lines = cli("predict", model=run, input_file=table, dtype=dtype).out.splitlines()
    assert [json.loads(line)["scores"]["y"] for line in lines] == half


def test_a_head_is_kept_when_its_labels_come_in_another_order(tmp_path):
    toys.model(Classification(labels=("z", "x", "y"), max_seq_length=12), num_hidden_layers=1).save(tmp_path)
    rows = [("good", "x"), ("bad", "y"), ("film", "z")]
    tuned = bert_tf.fine_tune(tmp_path, train=rows, **SHORT | {"learning_rate": 1e-9})
    (before,), (after,) = bert_tf.load(tmp_path).predict(["the film"]), tuned.predict(["the film"])
    assert list(after["scores"]) == ["x", "y", "z"] and after["scores"] == pytest.approx(before["scores"], abs=1e-5)


def test_a_cross_encoder_keeps_the_activation_that_it_names(oracle, tmp_path):
    toys.model(Regression(pairs=True, max_seq_length=40)).save(tmp_path / "plain")
    pairs = [("good film", "bad"), ("南京", "the film ?")]
    expected = oracle("features.write_cross_encoder", model=tmp_path / "plain", folder=tmp_path / "theirs", pairs=pairs)
    bert_tf.load(tmp_path / "theirs").save(tmp_path / "again")
    for name in ("theirs", "again"):
        assert_allclose([row["value"] for row in bert_tf.load(tmp_path / name).predict(pairs)], expected, atol=1e-5)
    assert resolve(tmp_path / "again").settings["activation"] == "sigmoid"


def test_many_labels_make_a_chunk_of_fewer_rows(monkeypatch):
    model, sizes = toys.model(Classification(labels=tuple(map(str, range(5000))), max_seq_length=9)), []
    monkeypatch.setattr(model, "answers", lambda rows, *_: sizes.append(len(rows)) or [])
    list(prediction.predict_rows(model, ["good"] * 500, 32))
    assert sum(sizes) == 500 and np.max(sizes) * 5000 <= 2**20


def test_long_labels_stay_apart_in_a_picture():
    labels = [f"why_was_my_card_{how}_at_the_cash_machine" for how in ("declined", "swallowed")]
    assert len(set(short_names(labels, [1, 2]))) == 2
