"""--target_precision and --none_label: the thresholds, the scores, and `label: null` wherever the model runs."""

import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import stats

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.export import saved_model
from bert_tf.tasks.classification import abstention
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.examples import Examples
from tests import toys
from tests.server.conftest import serving as serving


def test_the_bound_is_clopper_and_pearsons():
    for right, answered in ((59, 59), (90, 100), (1, 7), (0, 5)):
        exact = stats.binomtest(right, answered, alternative="greater").proportion_ci(0.9).low
        assert abstention.least_precision(np.array(right), np.array(answered)) == pytest.approx(exact)
    assert 0.95**44 > 0.1 > 0.95**45
    assert abstention.fewest_rows(0.95) == 48  # of which 45 pass the test of similarity


def test_the_true_precision_seldom_falls_below_the_target():
    """A calibrated model whose confidence is uniform from 0.5 to 1 has the precision (1 + t) / 2 above t."""
    random, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidences = random.uniform(0.5, 1, 1000)
        thresholds.append(abstention.confidence_threshold(confidences, random.random(1000) < confidences, 0.9, 1000))
    assert np.mean(np.array(thresholds) < 0.8) < 0.14
    assert np.median(thresholds) < 0.88  # and it does not get there by answering nothing


def test_an_unsupported_target_answers_nothing_and_says_what_it_would_take(caplog):
    confidences, is_right = np.full(100, 0.9), np.arange(100) >= 2
    assert abstention.confidence_threshold(confidences, is_right, 0.95, 100) == 1
    needed = int(re.search(r"about (\d+) such rows", caplog.text)[1])
    enough, too_few = (stats.beta.ppf(0.1, 0.98 * rows, 0.02 * rows + 1) for rows in (needed, needed / 1.2))
    assert too_few < 0.95 <= enough
    assert "--target_precision=0.94" in caplog.text


def test_the_scores_by_hand():
    task = Classification(labels=("a", "b"), none_label="other", min_confidence=0.8, min_similarity=0.5)
    cases = [  # the true label, the probability of "a", and the similarity
        *(("a", 0.9, 0.9), ("b", 0.9, 0.9), ("b", 0.1, 0.9)),  # answered, and the second wrongly
        *(("a", 0.7, 0.9), ("a", 0.9, 0.1)),  # held back, though right
        *(("other", 0.9, 0.9), ("other", 0.9, 0.1), ("other", 0.5, 0.9), ("Other", 0.5, 0.1)),  # the first is answered
    ]
    rows = [{"text": "x", "label": label} for label, *_ in cases]
    predictions = {"logits": np.log([[a, 1 - a] for _, a, _ in cases]), "similarity": np.array([s for *_, s in cases])}
    examples = Examples({}, np.ones(len(rows), int), {"targets": task.targets(rows)}, [False] * len(rows))
    scores = task.evaluator.metrics(rows, examples, predictions)
    wanted = {"accuracy": 4 / 5, "coverage": 3 / 5, "precision": 2 / 4, "none_rejected": 3 / 4}
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted)
    labels = [answer["label"] for answer in task.decode(examples, predictions, None)]
    assert labels == ["a", "a", "b", None, None, "a", None, None, None]
    errors = [bool(result.error) for result in task.evaluator.evaluate(rows, examples, predictions).row_results]
    assert errors == [False, True, False, False, False, True, False, False, False]


def reviews(count, seed, words=("good", "bad")):
    random = np.random.default_rng(seed)
    for index in range(count):
        label = words[index % len(words)]
        yield {"text": " ".join(random.permutation([*[label] * 4, *random.choice(list("abcd"), 2)])), "label": label}


STRANGE = [
    {"text": text, "label": "none"} for text in ("南 京 南 京 ?", "the film the film .", "x y z w v u", "好 好 差")
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abstaining")
    toys.model().save(folder / "start")
    for name, rows in {"train": reviews(60, 0), "dev": reviews(80, 1), "test": [*reviews(20, 2), *STRANGE]}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {"init_checkpoint": folder / "start", "num_train_steps": 8, "max_seq_length": 16, "target_precision": 0.9}
    flags |= {f"{name}_file": folder / f"{name}.jsonl" for name in ("train", "dev")}
    return toys.trained_by("classify", folder / "run", flags), flags


def test_texts_of_no_class_get_no_label_though_the_model_saw_none(trained, cli, tmp_path):
    run, _ = trained
    cli("evaluate", model=run, input_file=run.parent / "test.jsonl", none_label="none", output_dir=tmp_path)
    results = toys.eval_results(tmp_path)
    assert (results["eval_none_rejected"], results["eval_precision"], results["target_precision"]) == (1, 1, 0.9)
    assert results["eval_coverage"] > 0.7
    answers = bert_tf.load(run).predict(STRANGE)
    assert any(max(answer["scores"].values()) > results["min_confidence"] for answer in answers)  # which is not enough
    with pytest.raises(bert_tf.InputError, match=r"not trained on: \['none'\]"):
        bert_tf.load(run).evaluate(run.parent / "test.jsonl", none_label="nome")
    # Release 0.1.0 would answer every text, so it must not know the task.
    assert json.loads((run / "model/bert_tf.json").read_text())["task"] == "classification+abstains"


def test_the_onnx_export_and_its_server_hold_back_the_same_rows(trained, cli, serving, tmp_path):
    run, _ = trained
    cli("export", model=run, format="onnx", output_dir=tmp_path / "onnx")
    texts = [row["text"] for row in (*reviews(4, 0), *STRANGE)]
    server = serving(tmp_path / "onnx")
    answers, wanted = server.read(server.send("/predict", {"inputs": texts}))[1], bert_tf.load(run).predict(texts)
    assert [answer["label"] for answer in answers] == [answer["label"] for answer in wanted]
    assert {answer["label"] for answer in answers} == {"good", "bad", None}
    assert_allclose(*([answer["similarity"] for answer in side] for side in (answers, wanted)), atol=1e-4)


def test_a_baseline_is_compared_by_what_each_model_answers(trained, tmp_path):
    def changed(name, **settings):
        path = shutil.copytree(trained[0] / "model", tmp_path / name) / "bert_tf.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
        return bert_tf.load(path.parent)

    silent = changed("silent", min_confidence=1)
    plain = changed("plain", **dict.fromkeys(("target_precision", "min_confidence", "min_similarity")))
    rows = [*reviews(20, 2), *STRANGE * 5]
    results = silent.evaluate(rows, baseline=plain, none_label="none")
    assert (results["eval_accuracy_difference"], results["eval_coverage_difference"], results["is_worse"]) == (0, -1, 1)
    assert (results["rows_broken"], results["rows_fixed"]) == (20, 20)
    results = plain.evaluate(rows, baseline=trained[0], none_label="none")
    assert (results["eval_precision_difference"], results["is_worse"]) == (-0.5, 1)


@pytest.mark.slow
def test_a_student_keeps_its_teachers_target(trained, cli, tmp_path):
    run, flags = trained
    own = {name: flags[name] for name in ("init_checkpoint", "num_train_steps")} | {"teacher": run, "augment": 0}
    own |= {"unlabelled_file": flags["train_file"], "output_dir": tmp_path / "student"}
    assert "which the teacher has" in cli("distill", **own, status=2).err
    dev = tmp_path / "dev.jsonl"
    dev.write_text(flags["dev_file"].read_text() + "".join(json.dumps(row) + "\n" for row in STRANGE))
    cli("distill", **own, dev_file=dev, none_label="none")
    assert toys.eval_results(tmp_path / "student")["target_precision"] == 0.9
    rows = [*reviews(80, 1), *STRANGE]
    teachers, students = (
        np.argmax([list(answer["scores"].values()) for answer in bert_tf.load(model).predict(rows)], 1)
        for model in (run, tmp_path / "student")
    )
    agreement = json.loads((tmp_path / "student/comparison.json").read_text())["student"]["agreement"]
    assert agreement == pytest.approx(np.mean(teachers == students))


def test_a_run_that_goes_on_from_a_model_keeps_its_target():
    start, rows = toys.stored({"labels": ["good", "bad"], "target_precision": 0.9}), list(reviews(4, 0))
    assert toys.task_for(Classification, rows, start).target_precision == 0.9
    assert not toys.task_for(Classification, rows, start, target_precision=0).evaluator.goals
    assert not toys.task_for(Classification, list(reviews(4, 0, ("x", "y"))), start).target_precision


def test_another_target_sets_the_thresholds_again_and_trains_nothing(trained, cli, tmp_path):
    run, flags = shutil.copytree(trained[0], tmp_path / "run"), trained[1]
    assert "is complete" in cli("classify", **flags | {"target_precision": 0.95}, output_dir=run).err
    assert json.loads((run / "model/bert_tf.json").read_text())["target_precision"] == 0.95
    assert toys.largest_difference(run, trained[0]) < 1e-6
    refused = cli("classify", **flags | {"target_precision": 0.99}, output_dir=tmp_path / "other", status=2)
    assert "at least 243 labelled rows" in refused.err  # 0.99 ** 230 < 0.1, and a twentieth more
    assert not (tmp_path / "other/model").exists()


def test_training_rows_of_no_class_are_a_class_that_is_never_answered(trained):
    rows = [row | {"label": "other"} if row["label"] == "南" else row for row in reviews(60, 0, ("good", "bad", "南"))]
    options = {"labels": ["good", "bad"], "none_label": "Other", "dev_fraction": 0, "max_seq_length": 16}
    model = bert_tf.fine_tune(
        trained[1]["init_checkpoint"], train=rows, num_train_steps=1, learning_rate=1e-6, **options
    )
    assert [answer["label"] for answer in model.predict(rows[:3])] == ["good", "bad", None]
    assert model.evaluate(rows)["eval_none_rejected"] == 1


def test_a_long_text_is_as_similar_as_its_best_window_in_a_saved_model_too(tmp_path):
    settings = {"labels": ("a", "b"), "pairs": False, "max_seq_length": 10, "min_confidence": 0.0}
    model = toys.model(Classification(long_text="windows", min_similarity=0.0, **settings))
    texts = ["a b c d e f g h i j k l m n o", "a b c d e f g h", "h i j k l m n o", "the film"]
    similarities = [answer["similarity"] for answer in Predictor(model).predict(texts)]
    assert similarities[0] == pytest.approx(max(similarities[1:3]), abs=1e-5)
    assert similarities[1] != pytest.approx(similarities[2], abs=1e-3)

    model = model.with_task(model.task.replace(min_similarity=float(np.mean(similarities))))
    saved_model.write(model, str(tmp_path), text_signature=True)
    served = tf.saved_model.load(str(tmp_path)).signatures["serving_text"](text=tf.constant(texts))
    assert_allclose(served["similarity"], similarities, atol=1e-5)
    assert [not label for label in served["label"].numpy()] == list(np.array(similarities) < np.mean(similarities))
