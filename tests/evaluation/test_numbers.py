"""Intervals, calibration and the linear probe, against hand calculations and scikit-learn."""

import numpy as np
import pytest
from scipy import special, stats

from bert_tf.evaluation import calibration
from bert_tf.evaluation.scoring import interval
from bert_tf.tasks import linear
from bert_tf.tasks.evaluator import Decisions, Evaluation, RowResult


@pytest.mark.parametrize(("right", "rows"), [(81, 263), (20, 20), (0, 7)])
def test_an_accuracy_has_wilsons_interval(right, rows):
    evaluation = Evaluation(None, {}, [RowResult(0, 0, index >= right) for index in range(rows)])
    expected = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert interval("accuracy", right / rows, evaluation, rows) == pytest.approx(tuple(expected), abs=1e-6)


def test_another_score_has_the_bootstraps_which_for_a_mean_is_two_standard_errors():
    values = np.random.default_rng(0).normal(3, 2, 400)
    low, high = interval("f1", values.mean(), Evaluation(lambda chosen: {"f1": values[chosen].mean()}, {}), 400)
    error = 1.96 * values.std() / 20
    assert (low, high) == pytest.approx((values.mean() - error, values.mean() + error), abs=0.02)


def test_the_calibration_error_is_the_weighted_gap_of_each_bin():
    """Four answers at 0.9 with two right, and one at 0.7 that is right: (4 × 0.4 + 0.3) / 5."""
    logits = np.log([[0.9, 0.06, 0.04]] * 4 + [[0.2, 0.7, 0.1]])
    evaluation = Evaluation(None, {}, decisions=Decisions(logits, np.array([0, 0, 1, 2, 1])))
    assert calibration.reliability(evaluation).error == pytest.approx(0.38)


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_temperature_undoes_a_factor_on_true_logits(factor):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    targets = (logits + random.gumbel(size=logits.shape)).argmax(1)  # drawn from their softmax
    assert calibration.temperature(Decisions(factor * logits, targets)) == pytest.approx(factor, rel=0.05)


def test_a_few_right_answers_do_not_ask_for_certainty():
    logits = np.tile([2.0, 0.0], (30, 1))
    temperature = calibration.temperature(Decisions(logits, np.zeros(30, int)))
    assert special.expit(2 / temperature) == pytest.approx(30 / 31, abs=1e-3)
    assert calibration.temperature(Decisions(logits[:5], np.zeros(5, int))) == 1


@pytest.mark.parametrize("link", ["softmax", "identity"])
def test_the_probe_is_scikit_learns_regression(oracle, link):
    random = np.random.default_rng(0)
    vectors = random.normal(0.3, 1, (90, 7)).astype("float32")
    scores = vectors @ random.normal(size=(7, 3)) + random.normal(size=(90, 3))
    targets = np.eye(3)[scores.argmax(1)] if link == "softmax" else scores
    kernel, bias = linear.fit(vectors, targets, link, 0.25)
    ours = special.softmax(vectors @ kernel + bias, 1) if link == "softmax" else vectors @ kernel + bias
    scaled = vectors / np.sqrt(np.square(vectors).sum(1).mean())
    theirs = oracle("linear_fit", vectors=scaled, targets=targets, link=link, penalty=0.25)
    np.testing.assert_allclose(ours, theirs, atol=0.03)


def test_an_out_of_sample_prediction_has_not_seen_its_own_label():
    vectors, targets = np.eye(40, dtype="float32"), np.eye(2)[np.arange(40) % 2]  # nothing but memory can tell
    kernel, bias = linear.fit(vectors, targets, "softmax", 0.01)
    assert np.abs(special.softmax(vectors @ kernel + bias, 1) - targets).max() < 0.1
    assert np.abs(linear.out_of_sample(vectors, targets, "softmax", 0.01, np.arange(40) % 5) - 0.5).max() < 0.05
