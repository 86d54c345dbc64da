"""`distill` with an embedding model as its teacher."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distillation import augmenting
from bert_tf.distillation.teacher import Teacher, split_of
from bert_tf.distillation.vectors.task import Vector, VectorMatching
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.text import trimming
from tests import toys
from tests.distillation.test_distillation import TEXTS

DISTINCT = list(dict.fromkeys(TEXTS))
PROMPTS = {"prompt_names": ("query", "document"), "prompts": ("film ? ", "the ")}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    task = Retrieval(max_seq_length=20, dense_sizes=(7,), dense_activations=("tanh",), normalize=True, **PROMPTS)
    toys.model(task).save(folder := tmp_path_factory.mktemp("teacher"))
    return folder


def test_the_loss_is_the_squared_distance_relative_to_the_teachers_length():
    model, wanted = toys.model(VectorMatching(max_seq_length=20)), np.float32(np.random.default_rng(0).random((3, 12)))
    rows = [{"text": text, "vector": Vector(vector)} for text, vector in zip(TEXTS, wanted, strict=False)]
    results = model.run(model.task.featurize_labelled(rows, model.tokenizer, True), 4)
    errors = ((results.predictions["embedding"] - wanted) ** 2).sum(1) / (wanted**2).sum(1)
    assert results.losses["embedding"] == pytest.approx(errors.mean(), rel=1e-5)


def test_each_text_is_read_with_the_prompt_of_its_role_and_plain_text_with_any(teacher):
    taught = Teacher(resolve(teacher))
    taught.set_up({"document_prompt": "a "}, Splits(None, {}, {}))
    rows = taught.targets.inputs([{"text": "b", "text_pair": "c", "negative": ["d"]}], None)
    assert [row["prompt"] + row["text"] for row in rows] == ["film ? b", "a c", "a d"]
    plain = taught.targets.inputs([{"text": text} for text in TEXTS], None)
    assert {row["prompt"] for row in plain} == {"", "film ? ", "a "}


def test_a_beir_folder_is_not_trained_on_by_its_test_split(saved, tmp_path):
    paths = [saved(name, "") for name in ("corpus.jsonl", "queries.jsonl", "qrels/test.tsv", "qrels/train.tsv")]
    assert split_of(tmp_path, "train") == str(paths[-1]) and split_of(paths[0], "train") == paths[0]


def test_a_copy_is_the_text_cut_between_its_words():
    text = " ".join(f"w{number}" for number in range(100))
    pieces, short, chinese = augmenting.pieces([text, "too short to cut", "南京" * 30], 1, seed=0)
    assert " ".join(pieces) == text and all(4 <= len(piece.split()) <= 35 for piece in pieces)
    assert short == [] and len(chinese) > 1 and all(piece in "南京" * 30 for piece in chinese)


@pytest.mark.slow
def test_a_student_of_the_teachers_blocks_learns_its_vectors(cli, oracle, saved, teacher, tmp_path):
    pairs = [{"text": text, "text_pair": f"{text} a"} for text in DISTINCT[:12]]
    flags = {"unlabelled_file": saved("texts.txt", "\n".join(TEXTS)), "dev_file": saved("dev.jsonl", pairs)}
    flags |= {"output_dir": (run := tmp_path / "run"), "num_train_steps": 100, "eval_steps": 100}
    output = cli("distill", teacher=teacher, **flags).err
    assert "blocks 0 of 2" in output and "Left out 12 unlabelled" in output
    theirs, ours = (bert_tf.load(model) for model in (teacher, run))
    queries, documents = (
        [model.embed([row[field] for row in pairs], prompt_name=role) for model in (theirs, ours)]
        for field, role in (("text", "query"), ("text_pair", "document"))
    )
    cosine, table = np.mean([np.sum(a * b, 1) for a, b in (queries, documents)]), (run / "comparison.json").read_text()
    assert cosine > 0.95 and json.loads(table)["student"]["agreement"] == pytest.approx(cosine, abs=1e-5)
    assert json.loads(table)["student"]["ndcg_at_10"] == pytest.approx(toys.eval_results(run)["eval_ndcg_at_10"])
    assert np.array_equal(*(resolve(model).weights["encoder.embeddings.words"] for model in (teacher, run)))
    opened = oracle("features.sentence_vectors", model=run / "model", texts=DISTINCT[:12], prompt_name="query")
    assert_allclose(opened, queries[1], atol=1e-5)


@pytest.mark.slow
def test_a_trimmed_student_of_another_width_gets_a_projection_and_is_scored_by_agreement(monkeypatch, tmp_path):
    monkeypatch.setattr(trimming, "_LEAST_RATE", 1e9)
    toys.model(Retrieval(max_seq_length=20, pooling="cls+mean"), num_hidden_layers=1).save(tmp_path / "teacher")
    toys.model(num_hidden_layers=1, hidden_size=6).save(tmp_path / "start")
    options = {"train": list(zip(DISTINCT[::2], DISTINCT[1::2], strict=False)), "trim_vocabulary": ["a good film"]}
    options |= {"output_dir": (run := tmp_path / "run"), "num_train_steps": 30, "eval_steps": 30}
    student = bert_tf.distill(tmp_path / "teacher", tmp_path / "start", **options)
    scores, stored = toys.eval_results(run), resolve(run)
    assert student.embed(["bad"]).shape == (1, 24) and scores["eval_cosine"] > scores["eval_cosine_before"] + 0.3
    assert {"good", "bad"} & set(stored.tokenizer.vocabulary) == {"good"} and stored.settings["dense_sizes"] == [24]
    assert "a good film" not in (run / "run.json").read_text()
    assert "ndcg_at_10" in str(student.evaluate([("good", "film"), ("bad", "the")]))  # as any embedding model


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ({"num_layers": 5}, "Choose from 1 to 2"),
        ({"labels": "a,b"}, "has no classes"),
        ({"test_file": "pairs"}, "only agreement is scored"),
        ({"dev_file": "pairs", "calibrate": True}, "no probabilities"),
        ({"trim_vocabulary": "absent.txt"}, "--trim_vocabulary: no file matches"),
    ],
)
def test_what_does_not_suit_vectors_is_refused(cli, saved, teacher, tmp_path, flags, fault):
    pairs = saved("pairs.jsonl", [{"text": "a", "text_pair": "b"}, {"text": "c", "text_pair": "d"}])
    flags = {name: pairs if value == "pairs" else value for name, value in flags.items()}
    assert fault in cli("distill", teacher=teacher, train_file=pairs, output_dir=tmp_path / "r", status=2, **flags).err
