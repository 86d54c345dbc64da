"""Where `--auto` saves time: a short schedule and --refit_head after a good probe, and early stopping."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import InputError
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.tasks import linear
from bert_tf.tasks.classification.task import Classification
from bert_tf.training import auto, planning, refitting
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trained_rows import TrainedRows
from tests import toys
from tests.training.test_auto import reviews


def options_of(**given):
    return FineTuningOptions(**given, given=frozenset(given))


@pytest.mark.parametrize(
    ("count", "noise", "stored", "given", "expected"),
    [
        (300, 0.1, {"pooling": "mean"}, {}, (3, True, False)),
        (9600, 0.1, {"pooling": "mean"}, {}, (2, False, False)),
        (300, 1.0, {"pooling": "mean"}, {}, (5, False, True)),  # the probe leaves much to learn
        (300, 0.1, {}, {}, (20, False, True)),  # not a sentence encoder
        (300, 0.1, {"pooling": "mean"}, {"retrain": False}, (3, False, False)),
        (300, 0.1, {"pooling": "mean"}, {"retrain": True}, (3, False, True)),
        (300, 0.1, {"pooling": "mean"}, {"refit_head": False}, (3, False, True)),
        (300, 0.1, {"pooling": "mean"}, {"probe": True}, (3, True, False)),
        (300, 1.0, {}, {"refit_head": True}, (20, True, False)),
    ],
)
def test_a_sentence_encoder_whose_probe_is_good_trains_briefly_and_once(
    monkeypatch, tmp_path, count, noise, stored, given, expected
):
    rows = [{"text": f"{index}", "label": str(index % 3)} for index in range(count)]
    vectors = (np.eye(3, 4)[np.arange(count) % 3] + np.random.default_rng(0).normal(0, noise, (count, 4))).astype("f")
    monkeypatch.setattr(Probe, "_reading", ({"mean": vectors, "pooler": vectors}, {}))
    start = toys.stored(stored, {"a weight": np.zeros(1)})
    setup, run = toys.setup(rows, (), start, max_seq_length=16), RunFolder(tmp_path)
    plan = planning.plan(Classification, setup, planning.Supervision(), options_of(**given), devices.choose(), run)
    assert (plan.options.num_train_epochs, plan.options.refit_head, plan.options.retrain) == expected
    assert plan.options.freeze_layers == (expected[0] <= 3)  # one of the toy's two


@pytest.mark.parametrize(
    ("rows", "dev_rows", "epochs", "given", "patience"),
    [
        (9000, 500, 20, {}, 7),
        (9000, 500, 7, {}, 3),
        (1600, 500, 20, {}, 10),  # 500 steps
        (500, 500, 20, {}, None),
        (9000, 499, 20, {}, None),
        (9000, 500, 4, {}, None),
        (9000, 500, 20, {"num_train_steps": 9}, None),
        (9000, 500, 20, {"keep_best": False}, None),
        (9000, 500, 20, {"eval_steps": 5}, None),
    ],
)
def test_a_long_run_stops_early_if_its_dev_rows_can_tell(rows, dev_rows, epochs, given, patience):
    setup, choices = toys.setup([{}] * rows, [{}] * dev_rows), {"keep_best": True, "num_train_epochs": epochs}
    assert auto.early_stopping(setup, choices, options_of(**given)).get("early_stopping_patience") == patience


def test_asking_for_more_epochs_lifts_the_patience_that_auto_chose(monkeypatch, tmp_path):
    monkeypatch.setattr(RunFolder, "stored_choices", lambda *_: {"keep_best": True, "early_stopping_patience": 3})
    again, longer = (
        planning._stored_choices(Classification, toys.setup([]), options, RunFolder(tmp_path))
        for options in (options_of(), options_of(num_train_epochs=40))
    )
    assert again["early_stopping_patience"] == 3 and longer == {"keep_best": True}


@pytest.mark.slow
def test_refit_head_scores_a_head_that_has_not_seen_the_held_out_rows_and_saves_one_that_has(cli, tmp_path):
    rows, run = list(reviews(90)), tmp_path / "run"
    for row in rows[::4]:  # labels that a head can only memorize
        row["label"] = "bad"
    (tmp_path / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    toys.model().save(tmp_path / "start")
    flags = {"init_checkpoint": tmp_path / "start", "train_file": tmp_path / "train.jsonl", "max_seq_length": 16}
    flags |= {"refit_head": True, "dev_fraction": 0.3, "num_train_steps": 4, "mean_pooling": False, "xla": False}
    assert "classifier was then fitted on all rows" in cli("classify", output_dir=run, **flags).err
    assert not (run / "held_out").exists()

    saved, texts = resolve(run), [row["text"] for row in rows]
    task, held = (
        bert_tf.load(run)._model.task,
        map(json.loads, (run / "dev_predictions.jsonl").read_bytes().splitlines()),
    )
    scored = {row["row"] - 1: list(row["scores"].values()) for row in held}
    encoder, tokenizer = bert_tf.BertEncoder.from_pretrained(run / "model"), bert_tf.Tokenizer.from_pretrained(run)
    vectors = encoder(tokenizer.encode_batch(texts))["pooled_output"].numpy()
    targets = np.eye(3, dtype="f")[task.targets(rows)]

    def fitted_on(chosen):
        kernel, bias = linear.fit(vectors[chosen], targets[chosen], "softmax", 1 / 30)
        return np.exp(logits := (vectors @ kernel + bias) / task.temperature) / np.exp(logits).sum(1, keepdims=True)

    without, with_all = fitted_on(np.setdiff1d(range(90), list(scored))), fitted_on(slice(None))
    answers = [list(answer["scores"].values()) for answer in bert_tf.load(run).predict(texts)]
    assert task.temperature != 1 and np.abs(without - with_all).max() > 0.03
    assert np.abs(without[list(scored)] - list(scored.values())).max() < 0.01
    assert np.abs(with_all - answers).max() < 0.01
    assert TrainedRows.of(saved).contain(task, rows).all()

    again = shutil.copytree(run, tmp_path / "again")
    assert "is complete" in cli("classify", output_dir=again, **flags).err
    assert toys.eval_results(again) == pytest.approx(toys.eval_results(run), abs=1e-4)
    assert toys.largest_difference(again, run) < 1e-4
    # The saved head has seen the held-out rows, so it must never be scored on them.
    assert "refit_head was True" in cli("classify", output_dir=again, status=2, **flags | {"refit_head": False}).err


@pytest.mark.parametrize(
    ("settings", "config", "given", "message"),
    [
        ({}, {}, {"retrain": True}, "give only one"),
        ({"class_weights": (1.0, 2.0)}, {}, {}, "--class_weights"),
        ({"target_precision": 0.9}, {}, {}, "--target_precision"),
        ({"long_text": "windows"}, {}, {}, "windows"),
        ({}, {"context": "recurrent", "embedding_size": 6}, {}, "bidirectional"),
    ],
)
def test_refit_head_is_refused_before_training_where_a_probe_is_not_the_head(settings, config, given, message):
    task = Classification(labels=("a", "b"), **settings)
    with pytest.raises(InputError, match=message):
        refitting.check(task, Probe(task, [], toys.start(**config), None, 0), options_of(refit_head=True, **given))
