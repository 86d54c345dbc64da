"""Several outputs of a regression, soft labels, and a cross-encoder's labels of 0 and 1."""

import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf import InputError
from bert_tf.distillation.teacher import soft_targets_for
from bert_tf.prediction.output.prediction_table import summarize
from bert_tf.tasks import linear, metrics
from bert_tf.tasks.base import from_settings
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.examples import Examples
from tests import toys

LEVELS = {"bad": (-1.0, 1.0), "film": (0.0, -1.0), "good": (1.0, 0.0)}
MEANS, STEPS = np.array([870_000, 3e-6]), np.array([250_000, 1e-6])
ROWS = [
    {"text": f"{word} {word}", "label": dict(zip(("price", "dose"), MEANS + STEPS * levels, strict=True))}
    for word, levels in LEVELS.items()
]
PAIRS = [{"text": "the film", "text_pair": "good", "label": "1"}, {"text": "a", "text_pair": "bad", "label": "0"}]


def examples_with(targets):
    return Examples({}, np.ones(len(targets)), {"targets": np.array(targets, np.float32)})


def test_each_output_is_standardized_by_itself_and_scored_in_its_own_units():
    task = toys.task_for(Regression, ROWS)
    assert_allclose([task.target_mean, task.target_scale], [MEANS, STEPS * (2 / 3) ** 0.5], rtol=1e-6)
    assert from_settings(Regression, json.loads(json.dumps(task.settings()))) == task
    assert task.targets([{"label": {"Dose": 2, "price": 1}}, {"label": [3, 4]}]).tolist() == [[1, 2], [3, 4]]
    assert task.targets(task.answers(np.array([[5.0, 6.0]]))).tolist() == [[5, 6]]  # as a student is compared
    with pytest.raises(InputError, match="outputs are price, dose"):
        task.targets([{"label": {"price": 1, "weight": 2}}])

    examples, predictions = examples_with([[1000, 0.1], [2000, 0.3]]), {"logits": np.array([[1300, 0.4], [1600, 0.2]])}
    wanted = {"price_mae": 350, "dose_mae": 0.2, "price_pearson": 1, "dose_pearson": -1, "pearson": 0}
    scores = task.evaluator.metrics([{}, {}], examples, predictions)
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    evaluation = task.evaluator.evaluate([{}, {}], examples, predictions)
    assert evaluation.row_results[0].true == {"price": 1000, "dose": 0.1} and evaluation.baseline["price_mae"] == 500
    assert json.loads(summarize(task, {}, task.answers(predictions["logits"])[0]).prediction) == {
        "price": 1300,
        "dose": 0.4,
    }


def test_a_probe_fits_a_small_output_beside_a_large_one():
    vectors = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    kernel, _ = linear.fit(vectors, (MEANS + STEPS * vectors).astype(np.float32), "identity", 1e-3)
    assert_allclose(kernel / STEPS, np.eye(2), atol=0.02)


def test_a_regressor_from_elsewhere_answers_as_in_transformers(tmp_path, oracle):
    toys.model(Regression(target_names=("x", "y", "z"), max_seq_length=12)).save(tmp_path)
    (tmp_path / "bert_tf.json").unlink()
    (ours,), (theirs,) = (
        bert_tf.load(tmp_path).predict(["good film"]),
        oracle("pipelines.classify", model=tmp_path, texts=["good film"]),
    )
    assert ours["values"] == pytest.approx(theirs, abs=1e-5)


@pytest.mark.slow
def test_several_outputs_are_learned_at_any_scales_and_answer_alike_everywhere(tmp_path, oracle, cli):
    toys.model(num_hidden_layers=1, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0).save(tmp_path / "start")
    options = {"auto": False, "num_train_steps": 100, "learning_rate": 0.01, "max_seq_length": 8, "verbose": False}
    options |= {"eval_steps": 100}
    run, texts = tmp_path / "run", [row["text"] for row in ROWS]
    model = bert_tf.fine_tune(tmp_path / "start", "regression", train=ROWS * 4, dev=ROWS, output_dir=run, **options)
    cli("export", model=run, format="onnx", output_dir=tmp_path / "onnx")
    ours, exported = (
        [answer["values"] for answer in own.predict(texts)] for own in (model, bert_tf.load(tmp_path / "onnx"))
    )
    for answers in (ours, exported, oracle("pipelines.classify", model=run / "model", texts=texts)):
        levels = (np.array([[own["price"], own["dose"]] for own in answers]) - MEANS) / STEPS
        assert_allclose(levels, list(LEVELS.values()), atol=0.1)
    assert "eval_dose_mae" in (run / "report.html").read_text()


def test_shares_are_the_targets_and_count_as_true_from_a_half():
    rows = [{"text": "a", "label": {"praise": 0.67, "rare": 0.25}}, {"text": "b", "label": ["complaint"]}]
    task = toys.task_for(MultiLabel, rows)
    assert task.labels == ("complaint", "praise", "rare")
    assert_allclose(targets := task.targets(rows), [[0, 0.67, 0.25], [1, 0, 0]], rtol=1e-6)
    outcome = rows, examples_with(targets), {"logits": np.array([[-4, 0.7, -1.1], [4, -4, -4]])}
    assert task.evaluator.metrics(*outcome)["f1"] == 1
    assert task.evaluator.evaluate(*outcome).decisions is None  # or calibration would push 0.67 towards 1
    assert toys.best_metric(task, rows) == "eval_loss"
    assert toys.best_metric(task, rows[1:]) is None
    with pytest.raises(InputError, match="share from 0 to 1"):
        task.targets([{"label": {"praise": 67}}])


def cross_encoder(**settings):
    weights = {"classifier.kernel": np.ones((12, 1)), "classifier.bias": np.zeros(1)}
    stored = {"labels": ["relevance"], "activation": "identity"} | settings
    return dataclasses.replace(toys.start(), settings=stored, read_weights=lambda: weights)


def test_labels_of_0_and_1_go_on_training_a_cross_encoders_head():
    start = cross_encoder()
    task = toys.task_for(Classification, PAIRS, start)
    assert task.keeps_heads(start) and task.targets(PAIRS).tolist() == [1, 0]
    assert task.standard_head.activation == "identity" and task.relevance({"value": 0.0}) == 0.5
    assert toys.best_metric(task, PAIRS) == "eval_loss"

    logits, network = (
        np.array([[[2.0], [-30.0], [0.5]]], np.float32),
        toys.model(task.replace(max_seq_length=8)).network,
    )
    losses = network.target_losses({"targets": np.array([[1, 1, 0]], np.float32)}, {"logits": logits})
    assert_allclose(losses, [[np.log(1 + np.exp(-2)), 30, np.log(1 + np.exp(0.5))]], rtol=1e-5)

    assert_allclose(task.targets(task.answers(np.array([[np.log(3)]]))), [0.75])  # as a student is compared

    trained = dataclasses.replace(start, settings=task.settings())
    assert type(toys.task_for(Classification, PAIRS, trained)) is Regression
    asked = dataclasses.replace(examples_with([1]), metadata=[False])
    assert soft_targets_for(task, "toy").from_predictions(asked, {"logits": np.zeros((1, 1))}, None) == [[0.5]]


@pytest.mark.parametrize(
    ("start", "rows", "given"),
    [
        (cross_encoder(), PAIRS, {"labels": ("0", "1")}),
        (cross_encoder(), [*PAIRS, PAIRS[0] | {"label": "2"}], {}),
        (cross_encoder(), [row | {"text_pair": None} for row in PAIRS], {}),
        (cross_encoder(activation="", problem_type="regression"), PAIRS, {}),
    ],
)
def test_other_classes_and_other_heads_still_give_a_classifier(start, rows, given):
    assert type(toys.task_for(Classification, rows, start, **given)) is Classification


def test_average_precision_is_scikit_learns(oracle):
    true, scores = np.random.default_rng(0).integers((2, 6), size=(40, 2)).T  # with ties
    theirs = oracle("scikit_learn", function="average_precision_score", true=true, predicted=scores)
    assert metrics.average_precision(true > 0, scores) == pytest.approx(theirs)
