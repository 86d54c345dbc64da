"""The `classify` and `predict` commands."""

import csv
import json
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.tasks.classification.task import Classification
from tests import local_tfds, original_lines, toys
from tests.conftest import GOLDEN


def reviews(count, seed=0):
    """Sorted by label, and one word tells which."""
    choose = random.Random(seed)
    for label, word in (("negative", "bad"), ("正面", "good")):
        for _ in range(count // 2):
            words = [word, *choose.choices(["the", "film", "a", "南京"], k=choose.randint(0, 5))]
            yield " ".join(choose.sample(words, len(words))), label


def write_csv(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8-sig") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def answers(output):
    return [json.loads(line) for line in output.out.splitlines()]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    toys.model(num_hidden_layers=1, max_position_embeddings=128).save(folder)
    return folder


@pytest.fixture(scope="module")
def flags(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return {
        "auto": False,
        "init_checkpoint": base,
        "train_file": write_csv(folder / "train.csv", ["Review", "Sentiment"], reviews(400)),
        "dev_file": write_csv(folder / "dev.csv", ["Review", "Sentiment"], reviews(20, seed=1)),
        "test_file": write_csv(folder / "test.csv", ["id", "Review"], [("x", "good film"), ("y", "bad " * 20)]),
        "max_seq_length": 16,
        "train_batch_size": 16,
        "learning_rate": 0.02,
    }


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    return toys.trained_by("classify", tmp_path_factory.mktemp("run"), flags)


def test_a_table_sorted_by_label_is_learned_and_reported(run):
    results = toys.eval_results(run)
    assert (results["eval_accuracy"], results["global_step"], results["loss"]) == (1, 75, results["eval_loss"])
    assert [row["step"] for row in toys.metrics(run, "eval")] == [25, 50, 75]
    assert np.loadtxt(run / "test_results.tsv").argmax(1).tolist() == [1, 0]
    assert (run / "class_report.txt").read_text().splitlines()[2].split() == ["2", *["1.0000"] * 3, "10", "正面"]
    for picture in ("confusion_matrix.png", "learning_curves.png"):
        assert (run / picture).read_bytes().startswith(b"\x89PNG")


def test_predict_reads_a_table_or_arguments_and_agrees_with_the_run(cli, flags, run, tmp_path):
    cli("predict", model=run, input_file=flags["test_file"], output_file=tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["id"], row["label"], row.get("truncated")) for row in rows] == [
        ("x", "正面", None),
        ("y", "negative", True),
    ]
    assert_allclose([list(row["scores"].values()) for row in rows], np.loadtxt(run / "test_results.tsv"), atol=1e-6)
    assert answers(cli("predict", "good film", model=run))[0]["scores"] == pytest.approx(rows[0]["scores"], abs=1e-6)


def test_two_classes_and_then_three_in_one_folder(cli, flags, run, tmp_path):
    three = write_csv(tmp_path / "three.csv", ["Review", "Sentiment"], [*reviews(20), ("the film", "so-so")])
    output = cli("classify", output_dir=run, status=2, **flags | {"train_file": three}).err
    assert "labels was ['negative', '正面'] and is now ['negative', 'so-so', '正面']" in output
    assert "'so-so'" in cli("classify", output_dir=tmp_path / "run", status=2, **flags | {"dev_file": three}).err


def test_a_head_that_was_never_trained_gives_no_answers(cli, flags, tmp_path):
    assert "no trained classifier" in cli("classify", do_predict=True, output_dir=tmp_path, status=2, **flags).err


def test_early_stopping_keeps_the_best_model_and_stays_stopped(cli, flags, tmp_path):
    swap = {"negative": "正面", "正面": "negative"}  # so that the more it learns, the worse it evaluates
    contrary = write_csv(tmp_path / "dev.csv", ["Review", "Sentiment"], [(t, swap[label]) for t, label in reviews(20)])
    changed = flags | {"dev_file": contrary, "eval_steps": 6, "best_metric": "eval_loss", "early_stopping_patience": 3}
    output = cli("classify", output_dir=tmp_path / "run", **changed).err
    assert "Stopping early" in output and "cut to length" in output
    history = toys.metrics(tmp_path / "run", "eval")
    best = min(history, key=lambda row: row["eval_loss"])
    assert history[-1]["step"] == best["step"] + 18 < 75
    assert resolve(tmp_path / "run").settings["global_step"] == best["step"]
    assert toys.eval_results(tmp_path / "run")["eval_loss"] == pytest.approx(best["eval_loss"], abs=1e-6)
    assert "is complete" in cli("classify", output_dir=tmp_path / "run", **changed).err


def test_regression_on_pairs_from_json_lines(cli, base, tmp_path):
    rows = ({"text": "film", "text_pair": text, "score": 0.5 + 2 * (label == "正面")} for text, label in reviews(200))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = {"train_file": tmp_path / "train.jsonl", "dev_file": tmp_path / "train.jsonl", "train_batch_size": 8}
    table |= {"auto": False}
    cli("classify", init_checkpoint=base, output_dir=tmp_path / "run", learning_rate=0.02, dropout=0, **table)
    assert toys.eval_results(tmp_path / "run")["eval_pearson"] > 0.95
    values = [row["value"] for row in answers(cli("predict", "film ||| bad", "film ||| good", model=tmp_path / "run"))]
    assert values == pytest.approx([0.5, 2.5], abs=0.3)
    assert "takes two texts" in cli("predict", "film", model=tmp_path / "run", status=2).err


def test_the_originals_command_lines_on_mnli(cli, shared, tmp_path):
    google = GOLDEN / "tf1"
    common = [
        *("--task_name=mnli", f"--data_dir={shared}/data/glue/MNLI", "--max_seq_length=16"),
        *(f"--vocab_file={google}/vocab.txt", f"--bert_config_file={google}/bert_config.json"),
    ]
    first = [
        "--do_train=true",
        "--do_eval=true",
        "--train_batch_size=2",
        "--learning_rate=2e-5",
        "--num_train_epochs=3.0",
    ]
    cli("classify", *common, *first, init_checkpoint=google / "bert_model.ckpt", output_dir=tmp_path / "a")
    results = toys.eval_results(tmp_path / "a")
    assert {"eval_accuracy", "eval_loss", "global_step", "loss", "eval_accuracy_mismatched"} <= results.keys()

    trained = tmp_path / f"a/model.ckpt-{results['global_step']:.0f}"
    cli("classify", *common, "--do_predict=true", init_checkpoint=trained, output_dir=tmp_path / "b")
    probabilities = np.loadtxt(tmp_path / "b/test_results.tsv", ndmin=2)
    assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    names = [("contradiction", "entailment", "neutral")[best] for best in probabilities.argmax(1)]
    expected = ["index\tprediction", *(f"{index}\t{name}" for index, name in enumerate(names))]
    assert (tmp_path / "b/submission/MNLI-m.tsv").read_text().splitlines() == expected
    assert (tmp_path / "b/submission/MNLI-mm.tsv").exists()


def test_with_a_task_name_the_dev_set_chooses_nothing(cli, base, tmp_path):
    mrpc = {"task_name": "MRPC", "data_dir": original_lines.DATA / "MRPC", "num_train_steps": 3, "eval_steps": 1}
    said = cli("classify", init_checkpoint=base, output_dir=tmp_path, **mrpc).err
    assert "--auto chose" in said and "--keep_best" not in said and "--calibrate" not in said
    assert toys.eval_results(tmp_path)["global_step"] == 3 and len(toys.metrics(tmp_path, "eval")) == 3


@pytest.mark.slow
def test_a_tfds_set_trains_to_the_same_weights_as_its_files(cli, base, shared, tmp_path, monkeypatch):
    local_tfds.go_offline(monkeypatch)
    wnli = shared / "data/glue/WNLI"
    local_tfds.build_glue(tmp_path / "tfds", "wnli", {"train": wnli / "train.tsv", "validation": wnli / "dev.tsv"})
    common = {"init_checkpoint": base, "num_train_steps": 5, "learning_rate": 0.01, "do_train": True, "do_eval": True}
    cli("classify", output_dir=tmp_path / "a", task_name="wnli", data_dir=wnli, **common)
    cli("classify", output_dir=tmp_path / "b", tfds_name="glue/wnli", tfds_data_dir=tmp_path / "tfds", **common)
    assert toys.trained_alike(tmp_path / "a", tmp_path / "b")
    assert toys.eval_results(tmp_path / "a") == pytest.approx(toys.eval_results(tmp_path / "b"), abs=1e-4)


def test_a_head_with_unnamed_labels_takes_the_glue_tasks(cli, shared, tmp_path):
    toys.model(Classification(labels=("LABEL_0", "LABEL_1"), max_seq_length=40)).save(tmp_path / "model")
    (tmp_path / "model/bert_tf.json").unlink()
    glue = {"task_name": "RTE", "data_dir": shared / "data/glue/RTE", "init_checkpoint": tmp_path / "model"}
    assert "entailment, not_entailment" in cli("classify", do_eval=True, output_dir=tmp_path / "run", **glue).err
    report = [line.split() for line in (tmp_path / "run/class_report.txt").read_text().splitlines()[1:]]
    assert [row[-2:] for row in report] == [["146", "entailment"], ["131", "not_entailment"]]


def test_a_classifier_from_elsewhere_gets_pairs_wherever_the_input_has_them(cli, tmp_path):
    toys.model(Classification(labels=("n", "y"), max_seq_length=20), num_hidden_layers=1).save(tmp_path / "model")
    (tmp_path / "model/bert_tf.json").unlink()
    expected = bert_tf.load(tmp_path / "model").predict([{"text": "film", "text_pair": "good"}, "film"])
    assert expected[0]["scores"] != pytest.approx(expected[1]["scores"], abs=1e-3)
    table = write_csv(tmp_path / "pairs.csv", ["sentence1", "sentence2"], [("film", "good")])
    assert answers(cli("predict", model=tmp_path / "model", input_file=table))[0]["scores"] == pytest.approx(
        expected[0]["scores"]
    )
    assert answers(cli("predict", "film ||| good", "film", model=tmp_path / "model")) == expected


def test_predict_reads_the_column_that_was_trained_on_and_keeps_empty_texts(cli, run, tmp_path):
    two = write_csv(tmp_path / "two.csv", ["text", "review"], [("bad", "good"), ("good", "bad")])
    assert [row["label"] for row in answers(cli("predict", model=run, input_file=two))] == ["正面", "negative"]
    one = write_csv(tmp_path / "one.csv", ["text"], [("good",), ("",), ("bad",)])
    assert len(answers(cli("predict", model=run, input_file=one))) == 3


def test_mistakes_that_must_not_cost_a_model(cli, flags, base, run, tmp_path):
    before = (run / "model/model.safetensors").read_bytes()
    assert "eval_accuracy" in cli("classify", output_dir=run, overwrite=True, best_metric="acc", status=2, **flags).err
    assert "no bert-tf run wrote" in cli("classify", output_dir=base, status=2, **flags).err
    assert "all different" in cli("classify", output_dir=tmp_path, labels="a,b,a", status=2, **flags).err
    with pytest.raises(bert_tf.InputError, match="belongs to a training run"):
        bert_tf.load(base).save(run)
    assert (run / "model/model.safetensors").read_bytes() == before


def test_a_tilde_is_the_home_folder_and_labels_order_the_columns(cli, flags, run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cli("classify", output_dir="~/out", init_checkpoint=run, test_file=flags["test_file"], labels="正面,negative")
    assert_allclose(
        np.loadtxt(tmp_path / "out/test_results.tsv"), np.loadtxt(run / "test_results.tsv")[:, ::-1], atol=1e-6
    )


@pytest.mark.parametrize("command", ["classify", "tag", "squad", "choose", "train_embeddings", "pretrain", "distill"])
def test_an_occupied_folder_is_refused_before_any_data_is_read(cli, saved, command):
    report = saved("out/report.html", "mine")
    data = {"pretrain": "input_file", "distill": "teacher"}.get(command, "train_file")
    assert "already holds report.html" in cli(command, output_dir=report.parent, status=2, **{data: "absent"}).err
    assert report.read_text() == "mine"
