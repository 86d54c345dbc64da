"""What the report shows, and that it fits a phone's screen and a laptop's, in a real browser."""

import json

import numpy as np
import pytest

from bert_tf.evaluation import calibration, glossary, plots, report
from bert_tf.evaluation.scoring import Scores
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.evaluator import RowResult
from tests.browsing import overflows
from tests.conftest import FIXTURES

MODELS = FIXTURES / "models-v1"
LONG = "https://example.com/" + "x" * 200
SUBJECT = report.Subject("runs/" + "m" * 80, "数据/dev.csv")


def page_of(task, targets, logits, results={}, training=None, rows=None):  # noqa: B006
    rows = rows or [{"text": f"Text {number}: 我的卡还没到 {LONG}"} for number in range(1, len(targets) + 1)]
    targets, logits, evaluator = np.array(targets), np.array(logits), task.evaluator
    evaluation = evaluator.details(rows, targets, logits)
    results = {f"eval_{name}": value for name, value in evaluator.scores(targets, logits).items()} | results
    scores = Scores(task, rows, results, evaluator.main_metric, evaluation, calibration.reliability(evaluation))
    return report.page(scores, results, SUBJECT, training)


def table(tab, section):
    return [line.split("\t") for line in tab.locator(f"#{section} tbody tr").all_inner_texts()]


def test_the_figures_are_those_of_a_count_by_hand(tab):
    probabilities = [(0.96, 0.03, 0.01), (0.85, 0.1, 0.05), (0.92, 0.04, 0.04), (0.2, 0.6, 0.2), (0.3, 0.4, 0.3)]
    abstention = {"min_confidence": 0.55, "target_precision": 0.9, "eval_coverage": 0.8, "eval_novel": 0.25}
    tab.set_content(page_of(Classification(labels=("a", "b", "c")), [0, 0, 1, 1, 2], np.log(probabilities), abstention))
    assert table(tab, "classes") == [
        ["c", "–", "0.0%", "0.0%", "1"],
        ["b", "50.0%", "50.0%", "50.0%", "2"],
        ["a", "66.7%", "100.0%", "80.0%", "2"],
    ]
    assert table(tab, "confusions") == [["a", "2", "", ""], ["b", "1", "1", ""], ["c", "", "1", ""]]
    by_threshold = {name: rest for name, *rest in table(tab, "coverage")}
    assert by_threshold["any"] == ["100.0%", "60.0%"] and by_threshold["0.9 or more"] == ["40.0%", "50.0%"]
    assert by_threshold["0.55 or more (min_confidence)"] == ["80.0%", "75.0%"]
    assert by_threshold["0.99 or more"] == ["0.0%", "–"]
    assert [" ".join(text.split()) for text in tab.locator("#errors .about").all_inner_texts()] == [
        "row 3 true b predicted a confidence 0.920",
        "row 5 true c predicted b confidence 0.400",
    ]
    explained = tab.locator("#scores").inner_text()
    assert "rows that the model answers" in explained and "eval_novel" in explained


@pytest.mark.parametrize(
    "labels",
    [
        [f"balance_not_updated_after_cheque_or_cash_deposit_{number}" for number in range(10)],
        [f"银行卡在境外的自动取款机上无法使用{number}" for number in range(12)],
        [f"<i>{LONG}_</i> {number}" for number in range(120)],
    ],
    ids=["English", "Chinese", "many"],
)
def test_long_names_fit_and_a_list_that_is_cut_says_so(tab, labels):
    random, size = np.random.default_rng(0), len(labels)
    targets = np.arange(1200) % size
    logits = random.normal(size=(1200, size)) + 2 * np.eye(size)[targets]
    suspects = [{"row": n, "text": LONG, "label": labels[0], "suggested": labels[1]} for n in range(1, 41)]
    curves = plots.learning_curves([{"split": "train", "step": 1, "loss": 1.0}], "eval_accuracy")
    tab.set_content(
        page_of(Classification(labels=tuple(labels)), targets, logits, {}, report.Training(curves, suspects))
    )
    assert overflows(tab) == {}

    text, wrong = tab.inner_text("body"), logits.argmax(1) != targets
    assert f"the first 30 of {wrong.sum():,} rows" in text and "the first 30 of 40 rows in suspects.jsonl" in text
    assert labels[1] in tab.locator("#suspects li").first.inner_text()
    if size > 12:
        pairs = set(zip(targets[wrong], logits.argmax(1)[wrong], strict=True))
        assert f"the first 20 of {len(pairs):,} pairs" in text and "the first 100 of 120 classes" in text
    else:
        assert tab.locator(".matrix").bounding_box()["width"] < 800


def test_a_regression_has_its_errors_in_units_and_a_plot_of_each_output(tab):
    targets, predicted = [[1e5, 1.0], [2e5, 2], [6e5, 3]], [[1.1e5, 1.0], [1.8e5, 2.5], [6.6e5, 2]]
    tab.set_content(page_of(Regression(target_names=("sale price", "房间")), targets, predicted))
    text = tab.locator("#values").inner_text()
    assert "off by 30,000 on average, and nine in ten by at most 60,000" in text and "median is off by 166,667" in text
    assert "off by 0.5 on average" in text and tab.locator("#values img").count() == 2
    assert "For “sale price”. The mean absolute error" in tab.locator("#scores").inner_text()
    assert overflows(tab) == {}


def test_several_labels_are_as_confident_as_the_least_certain(tab):
    rows = [{"text": "one", "label": ["a"]}, {"text": "two", "label": ["a", "b"]}]
    logits = np.log([[9, 1 / 9], [9, 1 / 3]])
    tab.set_content(page_of(MultiLabel(labels=("a", "b")), [[1.0, 0], [1, 1]], logits, rows=rows))
    assert "confidence 0.750" in tab.locator("#errors").inner_text()
    assert table(tab, "classes") == [["b", "–", "0.0%", "0.0%", "1"], ["a", "100.0%", "100.0%", "100.0%", "2"]]


@pytest.mark.parametrize("task", ["tagging", "question_answering"])
def test_the_reports_of_other_tasks_fit_and_explain_every_score(cli, saved, tmp_path, tab, task):
    tags = json.loads((MODELS / "tagging/bert_tf.json").read_text())["labels"]
    rows = {
        "tagging": [{"words": [LONG, "南京"], "tags": ["O", tag]} for tag in tags if tag[0] != "I"],
        "question_answering": [
            {"question": "the film ?", "context": f"good {LONG} bad", "answers": [{"text": text, "answer_start": at}]}
            for text, at in (("good", 0), (LONG, 5))
        ],
    }[task]
    cli("evaluate", model=MODELS / task, input_file=saved("in.jsonl", rows), output_dir=tmp_path / "o")
    tab.goto((tmp_path / "o/report.html").as_uri())
    assert "confidence 0." in tab.locator("#errors").inner_text()
    assert all(tab.locator("#scores small").all_inner_texts()) and overflows(tab) == {}


def test_evaluate_warns_of_a_model_that_guesses(cli, saved, tmp_path):
    rows = [{"text": "a good film", "label": label} for label in ("好", "bad") * 10]
    flags = {"input_file": saved("in.jsonl", rows), "output_dir": tmp_path / "o"}
    assert "little better than guessing" in cli("evaluate", model=FIXTURES / "run-v1/run", **flags).err
    assert "little better than guessing" in (tmp_path / "o/report.html").read_text("utf-8")


def test_rows_of_equal_confidence_are_answered_together():
    results = [RowResult("a", "a", error, confidence=sure) for error, sure in [(0, 0.9), (1, 0.9), (0, 0.6), (0, 1.0)]]
    curve = calibration.coverage(results)
    assert curve.answered.tolist() == [0.25, 0.75, 1] and curve.precision == pytest.approx([1, 2 / 3, 0.75])
    assert curve.at(0.9) == pytest.approx((0.75, 2 / 3))


def test_a_scores_interval_and_baseline_go_with_it_in_each_set():
    names = "loss eval_loss test_f1 test_f1_low eval_f1_low_mismatched eval_f1_mismatched eval_f1 eval_f1_baseline"
    names += " eval_f1_old eval_f1_difference eval_f1_difference_low"
    entries = glossary.entries({name: place for place, name in enumerate(names.split())}, "eval_f1", {"f1": "Ours."})
    assert [(entry.name, entry.qualifiers) for entry in entries] == [
        ("eval_f1", {"baseline": 7, "old": 8}),
        ("eval_f1_difference", {"low": 10}),
        ("eval_f1_mismatched", {"low": 4}),
        ("eval_loss", {}),
        ("test_f1", {"low": 3}),
    ]
    assert entries[-1].meaning == "Ours. This is on the test rows." and "minus the old" in entries[1].meaning
