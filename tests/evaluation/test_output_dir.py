"""No command replaces a file in `--output_dir` that is a user's own, and `evaluate` replaces scores only on request."""

import shutil

import pytest

import bert_tf
from bert_tf import InputError
from bert_tf.training.run_folder import RUN_TRAINED_ROWS, RunFolder
from tests import toys
from tests.conftest import FIXTURES
from tests.files.test_writing import tree

EXPORT, RUN = FIXTURES / "onnx-v1/classification", FIXTURES / "run-v1"
UNREAD = {"model": "no-such-model", "input_file": "no-such-file", "status": 2}  # so a refusal must come first


@pytest.fixture
def evaluate(cli, saved, tmp_path):
    def run(label="x", **flags):
        source = saved("in.csv", f"text,label\ngood,{label}\nbad,{label}\n")
        return cli("evaluate", **{"model": EXPORT, "input_file": source, "output_dir": tmp_path / "o"} | flags).err

    return run


@pytest.mark.parametrize("overwrite", [False, True])
def test_evaluate_refuses_a_run_folder(cli, tmp_path, overwrite):
    before = tree(run := shutil.copytree(RUN / "run", tmp_path / "run"))
    assert "holds a training run" in cli("evaluate", output_dir=run, overwrite=overwrite, **UNREAD).err
    assert tree(run) == before


@pytest.mark.parametrize("name", ["report.html", "eval_results.txt", "confusion_matrix.png", "Report.HTML"])
def test_evaluate_refuses_a_users_file_even_with_overwrite(cli, saved, tmp_path, name):
    saved(name, "mine")
    assert f"already holds {name}" in cli("evaluate", output_dir=tmp_path, overwrite=True, **UNREAD).err
    assert tree(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("has_list", [True, False], ids=["now", "as 0.1.0 left it"])
def test_an_earlier_evaluation_is_replaced_only_on_request_and_only_by_a_whole_one(evaluate, saved, tmp_path, has_list):
    own = saved("o/predictions.json", "mine")
    evaluate("x")
    if not has_list:
        (tmp_path / "o/.bert_tf_results.json").unlink()
    before = tree(tmp_path / "o")
    assert "add --overwrite" in evaluate(**UNREAD)
    evaluate("no such class", overwrite=True, status=2)
    assert tree(tmp_path / "o") == before
    evaluate("bad", overwrite=True)
    assert '"gold": "bad"' in (tmp_path / "o/dev_predictions.jsonl").read_text("utf-8") and own.read_text() == "mine"


def test_another_tasks_reports_do_not_outlive_their_evaluation(evaluate, saved, tmp_path):
    evaluate()
    source = saved("tags.jsonl", [{"words": ["good"], "tags": ["O"]}])
    evaluate(model=FIXTURES / "models-v1/tagging", input_file=source, overwrite=True)
    assert (tmp_path / "o/tag_report.txt").exists() and not (tmp_path / "o/class_report.txt").exists()


@pytest.mark.parametrize(
    "name",
    ["report.html", "suspects.jsonl", "test_results_mismatched.tsv", "predictions.json", "model/a", "a.ckpt.index"],
)
def test_training_refuses_a_users_file_even_with_overwrite(saved, tmp_path, name):
    saved("notes.txt", "")
    RunFolder(tmp_path).check_free(training=True, overwrite=False)
    saved(name, "mine")
    with pytest.raises(InputError, match="already holds"):
        RunFolder(tmp_path).check_free(training=True, overwrite=True)


def test_fine_tune_keeps_a_users_report(saved, tmp_path):
    saved("report.html", "mine")
    with pytest.raises(InputError, match=r"already holds report\.html"):
        bert_tf.fine_tune(RUN / "start", train=RUN / "train.csv", output_dir=tmp_path, max_seq_length=12, auto=False)
    assert tree(tmp_path) == {"report.html": b"mine"}


def test_training_replaces_evaluates_scores_only_on_request(evaluate, tmp_path):
    evaluate()
    with pytest.raises(InputError, match="add --overwrite"):
        RunFolder(tmp_path / "o").clear_old_files(overwrite=False)
    RunFolder(tmp_path / "o").clear_old_files(overwrite=True)
    assert tree(tmp_path / "o") == {}


def test_the_originals_recipes_score_again_in_one_folder(cli, tmp_path):
    flags = {"init_checkpoint": RUN / "run/model", "dev_file": RUN / "dev.csv", "test_file": RUN / "test.csv"}
    for _ in range(2):
        RunFolder(tmp_path).check_free(training=False, overwrite=False)
        cli("classify", "--do_eval", "--do_predict", output_dir=tmp_path, **flags)
    assert toys.eval_results(tmp_path)["eval_accuracy"] == toys.eval_results(RUN / "run")["eval_accuracy"]


def test_the_originals_results_beside_its_checkpoint_are_written_again(saved, tmp_path):
    for name in ("model.ckpt-3.index", "eval_results.txt"):
        saved(name, "old")
    (run := RunFolder(tmp_path)).check_free(training=False, overwrite=False)
    run.write_eval_results({"eval_accuracy": 0.5})
    assert toys.eval_results(tmp_path) == {"eval_accuracy": 0.5}


def test_a_run_keeps_a_users_report_and_clears_its_own_files(tmp_path):
    folder = shutil.copytree(RUN / "run", tmp_path / "run")
    for name in ("report.html", RUN_TRAINED_ROWS):
        (folder / name).write_text("mine")
    (run := RunFolder(folder)).check_free(training=True, overwrite=False)  # so it can resume
    with pytest.raises(InputError, match=r"already holds report\.html"):
        run.write_result("report.html", "ours")
    run.clear_old_files(overwrite=True)
    assert tree(folder).keys() == {"run.json", "report.html"} and (folder / "report.html").read_text() == "mine"
