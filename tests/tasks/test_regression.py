"""Regression in the user's units, whatever their size."""

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distillation.teacher import soft_targets_for
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.examples import Examples
from tests import toys

WORDS = {"bad": -1.0, "film": 0.0, "good": 1.0}
OPTIONS = {"auto": False, "standardize_targets": True, "num_train_steps": 60, "learning_rate": 0.01, "verbose": False}


def rows_at(mean, step):
    return [{"text": f"{word} {word}", "label": mean + step * level} for word, level in WORDS.items()] * 4


def test_training_is_the_same_in_any_units_and_transformers_answers_in_them(tmp_path, oracle):
    toys.model(num_hidden_layers=1, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0).save(tmp_path / "start")
    texts, levels = [row["text"] for row in rows_at(0, 1)[:3]], []
    for mean, step in ((3e-6, 1e-6), (870_000, 250_000)):
        run = tmp_path / str(mean)
        model = bert_tf.fine_tune(
            tmp_path / "start", "regression", train=rows_at(mean, step), output_dir=run, max_seq_length=8, **OPTIONS
        )
        values = [answer["value"] for answer in model.predict(texts)]
        levels.append((np.array(values) - mean) / step)
    np.testing.assert_allclose(levels[0], list(WORDS.values()), atol=0.1)
    np.testing.assert_allclose(levels[0], levels[1], atol=5e-3)
    theirs = oracle("pipelines.classify", model=run / "model", texts=texts)
    assert [one["value"] for one in theirs] == pytest.approx(values, rel=1e-5)

    stored = resolve(run)
    for settings in (stored.settings, {"task": "regression"}):  # the second records no scale
        assert toys.task_for(Regression, rows_at(900_000, 100_000)).keeps_heads(toys.stored(settings, stored.weights))
        assert not toys.task_for(Regression, rows_at(0.5, 0.5)).keeps_heads(toys.stored(settings, stored.weights))


def test_a_students_scale_is_that_of_what_it_is_taught():
    as_label = soft_targets_for(Regression(), "toy").as_label
    rows = [{"text": "a"} | as_label(np.array([[0.4]]), mixed=np.array([[value]])) for value in (100.0, 300.0)]
    student = toys.task_for(Regression, rows)
    assert (student.target_mean, student.target_scale) == (200, 100)


@pytest.mark.parametrize(("mean", "step", "is_scaled"), [(2.5, 2, False), (870_000, 1e5, True), (0.01, 1e-3, True)])
def test_without_auto_only_targets_that_could_not_be_learned_are_scaled(mean, step, is_scaled):
    task = toys.task_for(Regression, rows_at(mean, step))
    wanted = (mean, step * (2 / 3) ** 0.5) if is_scaled else (0, 1)
    assert (task.target_mean, task.target_scale) == pytest.approx(wanted, rel=1e-5)


def test_errors_are_in_the_users_units():
    examples = Examples({}, np.ones(2), {"targets": np.array([1000, 2000], np.float32)})
    predictions, task = (
        {"logits": np.array([[1300], [1600]], np.float32)},
        Regression(target_mean=1500, target_scale=500),
    )
    scores = task.evaluator.metrics([{}, {}], examples, predictions)
    assert (scores["mae"], scores["rmse"]) == pytest.approx((350, 125_000**0.5))
    assert task.evaluator.evaluate([{}, {}], examples, predictions).baseline["mae"] == 500
