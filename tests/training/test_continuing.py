"""A run that starts from a fine-tuned model: which rows it may be scored on, and what it keeps of the head."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.training.options import FineTuningOptions
from bert_tf.training.probe import Probe
from bert_tf.training.trained_rows import TrainedRows
from tests import toys

QUICK = {"num_train_steps": 2, "max_seq_length": 16, "retrain": False, "verbose": False}


def rows_of(labels, letters):
    return [{"text": f"{label} {label} {letter}", "label": label} for label in labels for letter in letters]


OLD, NEW = rows_of(["good", "bad"], "abcdefghij"), rows_of(["good", "bad", "film"], "klmno")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    toys.model(num_hidden_layers=1).save(folder / "start")
    bert_tf.fine_tune(folder / "start", train=OLD, output_dir=folder / "run", dev_fraction=0, **QUICK)
    return folder / "run"


def scored_texts(run):
    return {json.loads(line)["text"] for line in (run / "dev_predictions.jsonl").read_text("utf-8").splitlines()}


def test_only_rows_that_no_earlier_run_trained_on_are_held_out(first, tmp_path):
    bert_tf.fine_tune(bert_tf.load(first), train=OLD + NEW, output_dir=tmp_path, **QUICK)
    held = scored_texts(tmp_path)
    assert len(held) == 3 and held <= {row["text"] for row in NEW}
    assert "held_out" not in toys.eval_results(tmp_path)

    task = toys.task_for(Classification, OLD + NEW)
    seen = TrainedRows.of(resolve(tmp_path)).contain(task, OLD + NEW)  # the first run's rows are handed on
    assert seen.tolist() == [row["text"] not in held for row in OLD + NEW]
    assert not any("trained_rows" in path.name for path in (tmp_path / "model").iterdir())


def test_rows_of_an_added_class_alone_give_no_score_and_choose_nothing(first, tmp_path, said):
    rows, options = OLD + rows_of(["film"], "abcdefghij"), FineTuningOptions()
    plan = toys.plan(Classification, rows, resolve(first), options, devices.for_serving(), tmp_path)
    assert not (plan.held.any() or plan.options.keep_best or plan.options.calibrate) and plan.options.probe
    assert "lack too many of the classes, so this run has no score" in said()


def test_a_saved_copy_of_a_pretrained_encoder_is_not_taken_for_a_fine_tuned_one(tmp_path):
    toys.model(Embedding(max_seq_length=9)).save(tmp_path)
    assert TrainedRows.of(resolve(tmp_path)).is_complete


def test_a_model_of_a_later_releases_task_is_refused():
    with pytest.raises(bert_tf.InputError, match="Upgrade bert-tf"):
        TrainedRows.of(toys.stored({"task": "future", "global_step": 5}))


def test_dev_and_test_rows_that_the_start_trained_on_are_answered_but_not_scored(cli, first, saved, tmp_path):
    fresh = rows_of(["good", "bad"], "x")
    files = {"dev_file": saved("dev.jsonl", OLD[:4] + fresh), "test_file": saved("test.jsonl", OLD[:6] + fresh)}
    train, run = saved("train.jsonl", NEW), tmp_path / "run"
    cli("classify", init_checkpoint=first, train_file=train, output_dir=run, num_train_steps=1, **files)
    assert scored_texts(run) == {"good good x", "bad bad x"}
    assert toys.eval_results(run)["test_accuracy_baseline"] == 0.5  # with the six others, it would be 7 / 8
    assert len((run / "test_predictions.jsonl").read_text("utf-8").splitlines()) == 8


def test_a_model_whose_rows_are_unknown_gives_no_score_that_passes_for_held_out(first, tmp_path, said):
    copy = shutil.copytree(first / "model", tmp_path / "model")
    bert_tf.fine_tune(copy, train=OLD + NEW, output_dir=tmp_path / "run", **QUICK)
    assert toys.eval_results(tmp_path / "run")["held_out"] == 0
    assert "not known to be a held-out score" in said()
    assert "not known to be a held-out score" in (tmp_path / "run/report.html").read_text("utf-8")
    assert not TrainedRows.of(resolve(tmp_path / "run")).is_complete
    assert TrainedRows.of(resolve(first.with_name("start"))).is_complete  # a pretrained model


def test_old_classes_keep_their_weights_and_an_added_one_is_learned(first):
    start, rows, placed = resolve(first), OLD + NEW, devices.for_serving()
    assert start.settings["mean_pooling"]
    task = toys.task_for(Classification, rows, max_seq_length=16, mean_pooling=True)
    assert task.labels == ("bad", "film", "good")
    model = Model.to_train(task, start, placed, seed=0)
    fitted = Probe(task, rows, start, placed, 0).head_weights(task, rows, np.arange(len(rows)))
    for weights in (model.weights(), fitted):
        for name in ("classifier.kernel", "classifier.bias"):
            np.testing.assert_array_equal(weights[name][..., [0, 2]], start.weights[name])
        np.testing.assert_array_equal(
            weights["encoder.pooler.dense.kernel"], start.weights["encoder.pooler.dense.kernel"]
        )
    for name, value in fitted.items():
        model.variables[name].assign(value)
    logits = model.run(task.featurize(rows, model.tokenizer), 32).predictions["logits"]
    assert (logits.argmax(1) == task.targets(rows)).mean() > 0.9
