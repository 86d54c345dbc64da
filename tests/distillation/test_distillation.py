"""`distill`: what the student is taught, for each kind of teacher."""

import json
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.distillation import augmenting, distilling
from bert_tf.distillation.teacher import Teacher, soft_targets_for
from bert_tf.distribute.devices import for_serving
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.network import SOFT_TARGET_TEMPERATURE
from bert_tf.tasks.tagging.task import Tagging
from tests import toys
from tests.conftest import FIXTURES

MODELS = FIXTURES / "models-v1"
WORDS = ["good", "bad", "the", "film", "好", "差", "ab"]
TEXTS = [" ".join(random.Random(n).choices(WORDS, k=1 + n % 5)) for n in range(120)]


def divergence(teachers, logits):
    soft = SOFT_TARGET_TEMPERATURE
    wanted, given = special.softmax(np.log(teachers) / soft, 1), special.softmax(logits / soft, 1)
    return soft**2 * special.rel_entr(wanted, given).sum()


def student_examples(model, rows, soft):
    return soft_targets_for(model.task, "toy").student_examples(model.task, rows, np.float32(soft), model.tokenizer)


def test_the_loss_is_the_divergence_from_the_teacher_at_each_words_first_piece():
    model = toys.model(Tagging(labels=("O", "B-X", "I-X"), max_seq_length=5))
    soft = np.random.default_rng(0).dirichlet([1, 1, 1], 5)
    rows = [{"words": words, "tags": ["O"] * len(words)} for words in (["ab", "good", "cd", "e"], ["好"])]
    plain, taught = model.task.featurize_labelled(rows, model.tokenizer, False), student_examples(model, rows, soft)
    logits = model.task.evaluator.evaluate(rows, plain, model.run(plain, 4).predictions).decisions.logits
    assert len(taught) > 2
    assert model.run(taught, 4).losses["tagging"] == pytest.approx(divergence(soft, logits) / 5, abs=1e-5)


def test_a_hidden_word_is_the_students_mask_and_a_written_one_stays_text():
    model, soft = toys.model(Classification(labels=("x", "y"), max_seq_length=14)), np.array([[0.9, 0.1], [0.3, 0.7]])
    rows = [{"text": text, "label": "x"} for text in (f"a {augmenting.MASKED_WORD} b", "[MASK]")]
    examples = student_examples(model, rows, soft)
    assert [list(ids).count(model.tokenizer.mask_id) for ids in examples.split("input_ids")] == [1, 0]
    batch = Packer(examples, pack=False).batch(np.arange(2, dtype="int32"))
    outputs = model.network.forward(batch)
    loss = model.network.loss_sums(batch, outputs)["classification"]
    assert float(loss) == pytest.approx(divergence(soft, np.array(outputs["logits"])[:, 0]), abs=1e-5)


def test_copies_differ_by_about_a_fifth_of_their_words_and_keep_what_lies_between():
    rows = [{"text": "a, b 南京 c d e f g h"}, {"words": list("ijklmnopqr")}]
    texts, tagged = augmenting.copies(rows, 300, seed=0)
    assert rows[0] not in texts and {own["text"].count(" ") for own in texts} == {8}
    changed = np.array([own["words"] for own in tagged], object) != np.array(rows[1]["words"], object)
    assert changed.any(1).all() and 0.18 < changed.mean() < 0.26
    assert 0.08 < np.mean([own["words"].count(augmenting.MASKED_WORD) for own in tagged]) / 10 < 0.14


@pytest.mark.parametrize("name", ["windows", "multi_label", "regression", "tagging", "knowledge", "byte_pairs"])
def test_the_soft_targets_are_the_teachers_own_answers(name, tmp_path):
    teacher = Teacher(resolve(MODELS / name))
    rows = [{"text": text} | dict.fromkeys(teacher.task.row_format.fields[1:], "film") for text in TEXTS[:9]]
    asked = teacher.targets.inputs(rows, teacher.checkpoint.tokenizer)
    answers = teacher.soft_targets(asked, str(tmp_path), for_serving(), 4)
    for soft, answer in zip(answers, bert_tf.load(MODELS / name).predict(rows), strict=True):
        if name == "tagging":
            assert teacher.targets.as_label(soft, soft)["tags"] == answer["tags"]
        else:
            assert_allclose(soft[0], list(answer.get("scores", answer).values())[: soft.size], atol=1e-5)


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    toys.model(num_hidden_layers=1).save(folder := tmp_path_factory.mktemp("student"))
    return folder


def test_a_student_learns_the_teachers_answers_and_a_second_run_asks_nothing(cli, saved, student, tmp_path):
    teacher, run = FIXTURES / "run-v1/run", tmp_path / "run"
    flags = {"teacher": teacher, "init_checkpoint": student, "output_dir": run, "dev_fraction": 0.3, "augment": 3}
    flags |= {"unlabelled_file": saved("texts.txt", "\n".join([*TEXTS, ""])), "labels": "no,yes", "dropout": 0}
    flags |= {"eval_steps": 50}
    output = cli("distill", num_train_steps=150, **flags).err
    table = json.loads((run / "comparison.json").read_text())
    assert "a score is agreement" in output and "rows_per_second" in output and not (run / "suspects.jsonl").exists()
    assert (
        table["student"]["agreement"] == pytest.approx(toys.eval_results(run)["eval_accuracy"])
        and "accuracy" not in table["student"]
    )
    theirs, ours = (bert_tf.load(model).predict(TEXTS) for model in (teacher, run))
    same = [(one["label"] == "好") == (other["label"] == "yes") for one, other in zip(theirs, ours, strict=True)]
    assert np.mean(same) > 0.9 and len({own["label"] for own in ours}) == 2

    (answers,) = (run / "teacher").iterdir()
    written, output = answers.stat().st_mtime_ns, cli("distill", num_train_steps=152, **flags).err
    assert "of them earlier" in output and "Resuming at step 150" in output and answers.stat().st_mtime_ns == written


def test_labels_count_for_half_and_no_copy_of_a_held_out_text_is_trained_on(student, monkeypatch):
    def stop(kind, settings, start, splits, *others):
        raise StopIteration((splits, others[-1]))

    monkeypatch.setattr(distilling, "fine_tune", stop)
    monkeypatch.setattr(augmenting, "copies", lambda rows, *_: [[{"text": f"{row['text']} ?"}] for row in rows])
    teacher = bert_tf.load(MODELS / "classification")
    with pytest.raises(StopIteration) as stopped:
        bert_tf.distill(teacher, student, train=[("Good", "x")], unlabelled=[*TEXTS, "good"], dev_fraction=0.3)
    splits, supervision = stopped.value.value
    train, dev = splits.train, splits.dev[""]
    scores = np.array(list(teacher.predict(["good"])[0]["scores"].values()))
    assert_allclose(supervision.soft_targets[0][0], (scores + np.array([0, 1, 0])) / 2, atol=1e-5)
    trained = [row["text"].lower().removesuffix(" ?") for row in train]
    assert len(dev) > 10 and not {row["text"] for row in dev} & set(trained) and trained.count("good") == 2


def test_pairs_that_share_a_text_all_count_and_those_that_are_scored_do_not():
    rows = [{"text": "a", "text_pair": other} for other in "bcdb"]
    teacher = Teacher(resolve(MODELS / "regression"))
    assert distilling._texts(teacher, [], rows, [rows[1] | {"label": 1}]) == [rows[0], rows[2]]


@pytest.mark.parametrize(
    "name", ["tagging", *(pytest.param(name, marks=pytest.mark.slow) for name in ("multi_label", "regression"))]
)
def test_training_brings_a_student_near_its_teacher_from_python(name, student, tmp_path):
    rows = [(text, "film") for text in TEXTS] if name == "regression" else TEXTS
    tasks = {"multi_label": MultiLabel(labels=("x", "y", "z"), pairs=False), "regression": Regression(pairs=True)}
    teacher = (
        Predictor(toys.model(tasks[name].replace(max_seq_length=14))) if name in tasks else bert_tf.load(MODELS / name)
    )
    own = {"num_train_steps": 150, "eval_steps": 50, "augment": 0, "dropout": 0, "output_dir": tmp_path}
    ours, theirs = bert_tf.distill(teacher, student, unlabelled=rows, **own).predict(rows), teacher.predict(rows)
    if name == "tagging":
        first, *_, last = toys.metrics(tmp_path, "train")
        assert last["loss"] < first["loss"] / 3 and [a["words"] for a in ours] == [a["words"] for a in theirs]
    else:
        ours, theirs = (np.array([list(a.get("scores", a).values()) for a in own]) for own in (ours, theirs))
        assert np.square(ours - theirs).mean() < 0.5 * theirs.var(0).mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"teacher": MODELS / "pretraining"}, "A teacher must give classes"),
        ({"labels": "a,b"}, "a name for each of the teacher's classes"),
        ({"teacher": MODELS / "tagging", "long_text": "windows"}, "takes no --long_text"),
        ({"train_file": "text,label\na,0\nb,1\n"}, "list yours in its order as --labels"),
        ({}, "There is no text to learn from"),
    ],
)
def test_what_cannot_be_taught_is_refused_before_the_teacher_runs(cli, saved, student, tmp_path, change, message):
    flags = {"teacher": MODELS / "classification", "init_checkpoint": student, "output_dir": tmp_path / "run"} | change
    flags |= {"train_file": saved("train.csv", change["train_file"])} if "train_file" in change else {}
    assert message in cli("distill", status=2, **flags).err and not (tmp_path / "run/teacher").exists()


def test_a_cut_file_of_the_teachers_answers_is_made_again(tmp_path, monkeypatch):
    teacher, rows = Teacher(resolve(MODELS / "regression")), [{"text": "a", "text_pair": "b"}]
    monkeypatch.setattr(teacher, "_answers", lambda *_: np.array([[2.5]], np.float32))
    teacher.soft_targets(rows, str(tmp_path), None, 1)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-2])
    assert teacher.soft_targets(rows, str(tmp_path), None, 1)[0].tolist() == [[2.5]]
