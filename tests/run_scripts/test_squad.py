"""The squad command and its reader."""

import json
import random
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.data.datasets import squad
from bert_tf.errors import InputError
from bert_tf.tasks.question_answering import squad_metrics
from run_scripts.cli import main
from tests import local_tfds, toys

OUTPUTS = ("predictions.json", "nbest_predictions.json", "null_odds.json", "eval_results.txt")
TRAINING = {
    "max_seq_length": 16,
    "doc_stride": 6,
    "train_batch_size": 16,
    "learning_rate": 0.02,
    "num_train_epochs": 8.0,
    "eval_steps": 1000,
}


def questions(count, seed):
    """The answer is "good film", which two passages in three hold."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        words = chance.choices("abcdef", k=chance.randint(2, 16))
        if number % 3:
            words.insert(chance.randint(0, len(words)), "Good film")
        context = " ".join(words)
        answers = [{"text": "Good film", "answer_start": context.index("Good")}] if number % 3 else []
        rows.append({"id": f"q{seed}-{number}", "question": "the ?", "context": context, "answers": answers})
    return rows


TRAIN, DEV = questions(90, 0), questions(30, 1)
DEV[0]["context"] += " good film"  # so that no model gets everything right
# Training teaches "no answer" for these, so only a raised threshold gets them right.
DEV += [DEV[1] | {"id": f"b{n}", "context": "b", "answers": [{"text": "b", "answer_start": 0}]} for n in range(12)]


def write_squad(path, rows):
    def paragraph(row):
        question = {name: value for name, value in row.items() if name != "context"}
        return {"context": row["context"], "qas": [question | {"is_impossible": row.get("answers") == []}]}

    path.write_text(json.dumps({"version": "v2.0", "data": [{"title": "t", "paragraphs": list(map(paragraph, rows))}]}))
    return path


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(path):
    return json.loads(path.read_text())


# The reader


def test_every_layout_gives_the_same_rows(tmp_path):
    def columns(row):
        return row | {"answers": {key: [one[key] for one in row["answers"]] for key in ("text", "answer_start")}}

    def flat(row):
        answer = row["answers"][0] if row["answers"] else {"text": "", "answer_start": None}
        texts = {name: row[name] for name in ("id", "question", "context")}
        return texts | {"answer": answer["text"], "start": answer["answer_start"]}

    assert squad.read_file(write_squad(tmp_path / "nested", DEV)) == DEV
    for shape in (dict, columns, flat):
        assert squad.read_file(write_lines(tmp_path / "lines", map(shape, DEV))) == DEV
    for whole in (DEV, {"data": DEV}):
        (tmp_path / "whole").write_text(json.dumps(whole, indent=2), encoding="utf-16")
        assert squad.read_file(tmp_path / "whole") == DEV


@pytest.mark.parametrize("answers", [{}, {"answers": []}])
def test_a_test_set_has_no_answers_rather_than_unanswerable_questions(tmp_path, answers):
    rows = squad.read_file(write_lines(tmp_path / "test", [{"question": "a", "context": "b"} | answers] * 2))
    assert rows == [{"id": name, "question": "a", "context": "b"} for name in ("1", "2")]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (json.dumps(DEV[1]), "line 3, question 'q1-1': an earlier question has the same id"),
        ('{"id": 7, "question": "a"}', "line 3, question '7' needs the text field 'context'"),
        ('{"id": 7, "question": "a", "context": "b"}', "line 3, question '7' lacks \"answers\""),
        ('{"id": 7, "question": "a", "context": "b", "answers": "b"}', "line 3, question '7': \"answers\" is 'b'"),
        ('{"id": 7, "question"', "line 3: not valid JSON"),
        ('"text"', "line 3: question 2 is 'text'"),
    ],
)
def test_a_fault_is_named_with_its_file_and_question(tmp_path, second, message):
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(DEV[1])}\n\n{second}")
    with pytest.raises(InputError, match=f"rows.jsonl, {message}"):
        squad.read_file(tmp_path / "rows.jsonl")


@pytest.mark.parametrize(
    ("file", "count", "has_unanswerable"),
    [("squad/dev-v1.1.json", 10570, False), ("squad/dev-v2.0-part.json", 6078, True)],
)
def test_the_published_files_are_read_whole(shared, file, count, has_unanswerable):
    rows = squad.read_file(shared / "data" / file)
    assert (len(rows), not all(row["answers"] for row in rows)) == (count, has_unanswerable)


# The command


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The flags of the original's command lines, with a toy in place of the released model."""
    folder = tmp_path_factory.mktemp("inputs")
    shape = {"num_hidden_layers": 1, "initializer_range": 0.1}
    toys.model(**shape).save(folder / "released")
    return toys.write_model_files(folder, **shape) | {
        "init_checkpoint": folder / "released",
        "train_file": write_squad(folder / "train.json", TRAIN),
        "predict_file": write_squad(folder / "dev.json", DEV),
    }


@pytest.fixture(scope="module")
def trained(inputs, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    original = {"do_train": True, "do_predict": True, "version_2_with_negative": True, "verbose_logging": False}
    flags = inputs | TRAINING | original | {"use_tpu": False, "output_dir": run}
    assert main(["squad", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return run


def test_training_learns_and_writes_the_originals_files(trained):
    predictions, n_best, odds = (read(trained / name) for name in OUTPUTS[:3])
    results, threshold = toys.eval_results(trained), read(trained / "model/bert_tf.json")["null_score_diff_threshold"]
    assert list(predictions) == list(n_best) == list(odds) == [row["id"] for row in DEV]
    for name, candidates in n_best.items():
        assert all(list(one) == ["text", "probability", "start_logit", "end_logit"] for one in candidates)
        logits = {one["text"]: one["start_logit"] + one["end_logit"] for one in candidates}
        assert list(logits.values()) == sorted(logits.values(), reverse=True)
        assert sum(one["probability"] for one in candidates) == pytest.approx(1)
        best = next(filter(None, logits))
        assert odds[name] == pytest.approx(logits[""] - logits[best])
        assert predictions[name] == ("" if odds[name] > threshold else best)

    golds = [[answer["text"] for answer in row["answers"]] for row in DEV]
    assert results["eval_f1"] == pytest.approx(squad_metrics.summarize(list(predictions.values()), golds, True)["f1"])
    assert results["eval_f1_at_threshold_0"] < results["eval_f1"] < 1
    assert results["eval_has_answer_exact_match"] > 0.9
    assert results["null_score_diff_threshold"] == pytest.approx(threshold, abs=1e-6)
    assert results["loss"] == results["eval_loss"] and results["global_step"] > 45  # steps go by windows


def test_a_second_run_predicts_with_a_new_threshold_and_leaves_the_model_alone(cli, inputs, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    output = cli("squad", **inputs, output_dir=run, do_train=False, do_predict=True, null_score_diff_threshold=-99)
    assert "Using the model trained in" in output.err and "threshold is -99, as given" in output.err
    assert set(read(run / "predictions.json").values()) == {""}
    # The same odds show that the stored lengths were used; the toy model could not even run the default ones.
    assert read(run / "null_odds.json") == pytest.approx(read(trained / "null_odds.json"), abs=1e-4)
    before, after = toys.eval_results(trained), toys.eval_results(run)
    assert after["eval_f1"] == pytest.approx(10 / len(DEV))
    assert after["eval_f1_at_threshold_0"] == before["eval_f1_at_threshold_0"]
    assert all(path.read_bytes() == (run / "model" / path.name).read_bytes() for path in (trained / "model").iterdir())


def test_questions_without_answers_get_the_same_predictions_unpacked_and_from_python(cli, trained, tmp_path):
    rows = [{name: row[name] for name in ("id", "question", "context")} for row in DEV]
    cli("squad", init_checkpoint=trained, dev_file=write_lines(tmp_path / "q", rows), output_dir=tmp_path, pack=False)
    assert read(tmp_path / "predictions.json") == read(trained / "predictions.json")
    assert not (tmp_path / "eval_results.txt").exists()

    answers = bert_tf.load(trained).predict(rows)
    assert {answer["id"]: answer["answer"] for answer in answers} == read(trained / "predictions.json")
    assert all(a["answer"] == r["context"][a["start"] or 0 : a["end"] or 0] for r, a in zip(rows, answers, strict=True))


@pytest.mark.slow
def test_python_trains_the_commands_model_though_only_dev_is_squad_2_and_the_order_differs(cli, inputs, tmp_path):
    answered, options = [row for row in TRAIN if row["answers"]], TRAINING | {"num_train_epochs": 1.0}
    flags = inputs | {"train_file": write_squad(tmp_path / "train.json", answered)}
    cli("squad", **flags, **options, output_dir=tmp_path / "command")
    bert_tf.fine_tune(
        inputs["init_checkpoint"],
        "question_answering",
        train=answered[::-1],
        dev=DEV,
        output_dir=tmp_path / "python",
        **options,
    )
    assert toys.trained_alike(tmp_path / "python", tmp_path / "command")
    results = toys.eval_results(tmp_path / "python")
    assert "null_score_diff_threshold" in results
    assert results == pytest.approx(toys.eval_results(tmp_path / "command"), abs=1e-3)


@pytest.mark.slow
def test_tfds_trains_the_same_model_as_the_files(cli, inputs, trained, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    local_tfds.go_offline(monkeypatch)
    features = {name: tfds.features.Text() for name in ("id", "question", "context")}
    features["answers"] = tfds.features.Sequence({"text": tfds.features.Text(), "answer_start": np.int32})
    local_tfds.build(tmp_path / "tfds", "squad/v2.0", features, {"train": TRAIN, "validation": DEV}, "3.0.0")
    start = {name: value for name, value in inputs.items() if name not in ("train_file", "predict_file")}
    output = cli(
        "squad",
        **start,
        **TRAINING,
        auto=False,
        tfds_name="squad/v2.0",
        tfds_data_dir=tmp_path / "tfds",
        output_dir=tmp_path / "run",
    )
    assert "--version_2_with_negative is on" in output.err
    assert toys.trained_alike(tmp_path / "run", trained)
    assert read(tmp_path / "run/predictions.json") == read(trained / "predictions.json")
    assert toys.eval_results(tmp_path / "run") == pytest.approx(toys.eval_results(trained), abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"version_2_with_negative": False}, "train.json: question 'q0-0' has no answer"),
        ({"do_predict": True}, "not trained for question answering"),
        ({"predict_file": "absent.json"}, "absent.json does not exist"),
        ({"train_file": "unlabelled"}, "unlabelled has no answers"),
        ({"predict_file": "unlabelled", "do_eval": True}, "unlabelled has no answers"),
        ({"train_file": "", "do_train": True}, "--train_file is required"),
    ],
)
def test_wrong_input_stops_the_command_before_it_writes(cli, inputs, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "unlabelled", [{"question": "a", "context": "b"}])
    assert message in cli("squad", status=2, output_dir="run", **inputs | TRAINING | flags).err
    assert not (tmp_path / "run").exists()
