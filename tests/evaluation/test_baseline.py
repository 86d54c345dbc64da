"""`evaluate --baseline`: the rows that changed, the paired interval and the exit status."""

import json
import shutil

import numpy as np
import pytest
from scipy import stats

import bert_tf
from bert_tf import InputError
from bert_tf.evaluation.comparing import Comparison, Difference, changes
from bert_tf.evaluation.difference import paired_interval
from bert_tf.tasks.evaluator import Evaluation, RowResult
from tests import toys
from tests.conftest import FIXTURES
from tests.evaluation.test_evaluate import lines

MODELS, EXPORT = FIXTURES / "models-v1", FIXTURES / "onnx-v1/classification"
TEXTS = ["a good film", "南京差", "the bad film", "好", "good", "bad .", "the film ?", "a b c", "good good", "差 film"]


def evaluation(name, scores):
    scores = np.asarray(scores, float)
    results = [RowResult("a", "a", 1 - score) for score in scores]
    return Evaluation(lambda chosen: {name: scores[chosen].mean()}, {}, results)


def interval(name, fixed, broken, rows):
    old, new = np.ones((2, rows))
    old[:fixed], new[fixed : fixed + broken] = 0, 0
    return paired_interval(name, evaluation(name, old), evaluation(name, new), rows, fixed + broken)


def relabelled(model, folder, labels):
    """A copy of a stored model, whose outputs have other names."""
    settings = shutil.copytree(model, folder) / "bert_tf.json"
    stored = json.loads(settings.read_text("utf-8")) | {"labels": labels, "graph_labels": labels}
    settings.write_text(json.dumps(stored))
    return folder


def test_a_shares_interval_is_bonett_and_prices_and_a_bootstrap_comes_close():
    # By hand: p = 8/102 and 2/102, so 6/102 ± 1.96 * sqrt((10/102 - (6/102)²) / 102).
    assert interval("accuracy", 7, 1, 100) == pytest.approx((-0.00086, 0.11851), abs=1e-5)
    assert interval("f1", 7, 1, 100) == pytest.approx((-0.00086, 0.11851), abs=4e-3)


@pytest.mark.parametrize("name", ["accuracy", "f1"])
@pytest.mark.parametrize(("fixed", "broken"), [(0, 0), (0, 1), (0, 4), (0, 7), (3, 8), (10, 30)])
def test_few_changed_rows_prove_as_much_as_in_mcnemars_exact_test(name, fixed, broken):
    low, high = interval(name, fixed, broken, 200)
    assert low < (fixed - broken) / 200 < high
    assert (high < 0) == (bool(broken) and stats.binomtest(fixed, fixed + broken).pvalue < 0.05)


def test_a_rise_is_worse_where_lower_is_better_and_rounding_is_no_change():
    errors = np.random.default_rng(0).uniform(0, 1e-3, 100)
    for factor, is_worse, words in [(2, True, "worse"), (0.5, False, "better"), (1 + 1e-6, False, "within noise")]:
        bounds = paired_interval("mae", evaluation("mae", errors), evaluation("mae", factor * errors), 100, 50)
        comparison = Comparison([Difference("eval_mae", errors.mean(), factor * errors.mean(), bounds)], [])
        assert comparison.is_worse == is_worse and words in comparison.sentence


def test_a_number_is_fixed_or_broken_if_its_error_moves_by_over_the_old_mean_error():
    old, new = ([RowResult(0.0, error, error) for error in errors] for errors in ([3.0, 0.5, 0.5], [1.0, 1.0, 2.0]))
    assert changes(old, new) == {0: "fixed", 2: "broken"}


def test_a_worse_model_exits_with_3_after_writing_every_file(cli, saved, tmp_path):
    answers = bert_tf.load(EXPORT).predict(TEXTS)
    labels = list(answers[0]["scores"])
    shifted = dict(zip(labels, labels[1:] + labels[:1], strict=True))
    worse = relabelled(EXPORT, tmp_path / "worse", list(shifted.values()))
    right = [answer["label"] for answer in answers]
    gold = [shifted[right[0]], *right[1:]]
    data = saved("in.jsonl", [{"text": text, "label": label} for text, label in zip(TEXTS, gold, strict=True)])
    flags = {"input_file": data, "output_dir": (out := tmp_path / "out")}

    said = cli("evaluate", model=worse, baseline=EXPORT, **flags, status=3).err
    assert "worse than the baseline model: accuracy went from 0.900 to 0.100" in said
    assert "Rows broken: 9." in (out / "report.html").read_text("utf-8")
    results = toys.eval_results(out)
    assert (results["rows_fixed"], results["rows_broken"], results["eval_accuracy_difference"]) == (1, 9, -0.8)
    assert bert_tf.load(worse).evaluate(data, baseline=EXPORT) == pytest.approx(results, abs=1e-6)
    changed = lines(out / "changed_rows.jsonl")
    assert [(row["change"], row["row"]) for row in changed] == [*(("broken", n) for n in range(2, 11)), ("fixed", 1)]
    assert [changed[0][key] for key in ("text", "gold", "old", "new")] == [TEXTS[1], *[gold[1]] * 2, shifted[gold[1]]]

    assert "better than" in cli("evaluate", model=EXPORT, baseline=worse, **flags, overwrite=True).err
    cli("evaluate", model=EXPORT, **flags, overwrite=True)
    assert not (out / "changed_rows.jsonl").exists()


@pytest.mark.parametrize("name", ["windows", "multi_label"])
def test_a_class_that_one_model_lacks_is_wrong_for_that_model(tmp_path, name):
    old = bert_tf.load(MODELS / name)
    answers = old.predict(TEXTS)
    labels = list(answers[0]["scores"])
    dropped = answers[0].get("label") or answers[0]["labels"][0]
    new = bert_tf.load(relabelled(MODELS / name, tmp_path / "new", [{dropped: "added"}.get(n, n) for n in labels]))
    # The old model is right about the first three rows, the new one about the next six, and neither about the last.
    guesses = [[answer.get("label") or answer["labels"] for answer in own] for own in (answers, new.predict(TEXTS))]
    unused = next(label for label in labels if label not in guesses[0][-1] and label != dropped)
    gold = [*guesses[0][:3], *guesses[1][3:-1], [unused] if name == "multi_label" else unused]
    differ = [one != other for one, other in zip(*guesses, strict=True)]
    results = new.evaluate(list(zip(TEXTS, gold, strict=True)), baseline=old)
    assert (results["rows_broken"], results["rows_fixed"]) == (sum(differ[:3]), sum(differ[3:-1]))
    assert results["rows_broken"] and results["rows_fixed"]
    with pytest.raises(InputError, match=r"not trained on: \['typo'"):
        new.evaluate([("good", ["typo"] if name == "multi_label" else "typo")], baseline=old)


ROWS = {
    "regression": [{"text": text, "text_pair": "good", "label": n / 2} for n, text in enumerate(TEXTS)],
    "relation": [{"text": f"<e1>南京</e1> {text} <e2>film</e2>", "label": "x"} for text in TEXTS],
    "tagging": [{"words": ["the", "good", "film"], "tags": ["B-X", "B-NEW", "O"]}],
    "question_answering": [{"question": "good?", "context": "the film bad good", "answer": "good"}],
    "multiple_choice": [{"context": "the film", "choices": ["good", "bad"], "label": n} for n in (0, 1)],
    "embedding": [{"text": text, "text_pair": f"{text} film"} for text in TEXTS],
}


@pytest.mark.parametrize("name", ROWS)
def test_a_model_of_any_task_ties_with_itself(name):
    model = bert_tf.load(MODELS / name)
    results = model.evaluate(ROWS[name], baseline=model)
    (metric,) = (key.removesuffix("_old") for key in results if key.endswith("_old"))
    assert results[f"{metric}_old"] == pytest.approx(results[metric])
    assert (
        results[f"{metric}_difference_low"]
        < results[f"{metric}_difference"]
        == 0
        < results[f"{metric}_difference_high"]
    )
    assert results["rows_fixed"] == results["rows_broken"] == results["is_worse"] == 0


def test_models_that_cannot_be_compared_are_refused(cli, saved, tmp_path):
    flags = {"model": EXPORT, "output_dir": tmp_path / "out", "status": 2}
    said = cli("evaluate", **flags, baseline=MODELS / "tagging", input_file="not even read").err
    assert "task is classification, but the baseline's is tagging" in said
    (answer,) = bert_tf.load(EXPORT).predict(["good"])
    data = saved("in.jsonl", [{"text": "good", "label": answer["label"]}])
    other = relabelled(EXPORT, tmp_path / "other", [f"LABEL_{n}" for n in range(len(answer["scores"]))])
    assert "No row has any of its labels" in cli("evaluate", **flags, baseline=other, input_file=data).err
    assert "--baseline is required" in cli("evaluate", **flags, baseline="", input_file=data).err
    named = cli("evaluate", **flags | {"status": 0}, baseline=other, input_file=data, labels=",".join(answer["scores"]))
    assert "from 1.000 to 1.000" in named.err


def test_a_loaded_model_is_not_saved_into_a_run_or_an_export(tmp_path):
    model = bert_tf.load(MODELS / "classification")
    run, export = shutil.copytree(FIXTURES / "run-v1/run", tmp_path / "run"), shutil.copytree(EXPORT, tmp_path / "onnx")
    (export / "export.json").touch()
    for folder, fault in [(run / "model", "belongs to a training run"), (export, "holds an export")]:
        with pytest.raises(InputError, match=fault):
            model.save(folder)
