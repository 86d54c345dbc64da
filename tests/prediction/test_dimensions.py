"""`dimensions` gives a vector's first numbers, normalized again, wherever it is asked for."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding, shortened
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.retrieval.task import Retrieval
from tests import toys
from tests.checkpoints.conftest import edited

TEXTS = ["the good film is a bad film . a b c", "bad", "南京 ? a b c d e f g"]
OPTIONS = "config_sentence_transformers.json"


@pytest.fixture(scope="module")
def embedder(oracle, plain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    oracle("settings.write_embedder", model=plain, folder=folder, head=[["Normalize"]])
    return folder


@pytest.fixture(scope="module")
def expected(oracle, embedder):
    """sentence-transformers' unit vectors, by their size."""
    options = {"model": embedder, "texts": TEXTS, "normalize_embeddings": True}
    return {size: np.array(oracle("settings.encode", truncate_dim=size, **options)) for size in (3, 5, 12)}


def test_embed_and_features_cut_and_normalize(embedder, expected, cli, tmp_path):
    model = bert_tf.load(embedder)
    for size, vectors in expected.items():
        assert_allclose(model.embed(TEXTS, dimensions=size), vectors, atol=1e-5)
    assert model.embed([], dimensions=5).shape == (0, 5)
    for wrong, message in ((13, "have 12 numbers"), (0, "at least 1"), (2.5, "whole number"), (True, "whole number")):
        with pytest.raises(InputError, match=message):
            model.embed(TEXTS, dimensions=wrong)

    (tmp_path / "texts.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    flags = {"model": embedder, "input_file": tmp_path / "texts.txt", "dimensions": 5}
    cli("features", output_file=tmp_path / "vectors.npy", **flags)
    assert_allclose(np.load(tmp_path / "vectors.npy"), expected[5], atol=1e-5)
    assert "ends in .npy" in cli("features", output_file=tmp_path / "tokens.jsonl", status=2, **flags).err


def test_lengths_that_carry_meaning_are_kept():
    vectors = np.array([[3.0, 4, 12, *[0] * 9]])
    for settings, first in (({"similarity": "dot"}, [3, 4]), ({}, [0.6, 0.8])):
        assert_allclose(Embedding(**settings).with_dimensions(2, toys.CONFIG).cut(vectors), [first])
    assert Embedding().with_dimensions(12, toys.CONFIG) == Embedding()
    with pytest.raises(InputError, match="--encoder_only"):
        shortened(Classification(labels=("a", "b")), 2, toys.CONFIG)


def test_truncate_dim_is_read_and_saved_without_normalizing_again(oracle, embedder, expected, tmp_path):
    folder = edited(embedder, tmp_path / "cut", OPTIONS, truncate_dim=5)
    theirs, model = oracle("settings.encode", model=folder, texts=TEXTS), bert_tf.load(folder)
    assert np.linalg.norm(theirs, axis=1).max() < 0.99
    assert_allclose(model.embed(TEXTS), theirs, atol=1e-5)
    assert_allclose(model.embed(TEXTS, dimensions=5), expected[5], atol=1e-5)
    model.save(tmp_path / "saved")
    assert_allclose(oracle("settings.encode", model=tmp_path / "saved", texts=TEXTS), theirs, atol=1e-5)
    saved = resolve(tmp_path / "saved")
    assert task_of(saved) == task_of(resolve(folder))
    tuned = toys.task_for(Retrieval, [{"text": text, "text_pair": text} for text in TEXTS], saved)
    assert tuned.size(toys.CONFIG) == 5 and tuned.normalize
    assert task_of(resolve(edited(embedder, tmp_path / "large", OPTIONS, truncate_dim=99))) == task_of(
        resolve(embedder)
    )


@pytest.mark.parametrize("kind", ["model_folder", "onnx"])
def test_an_export_gives_the_cut_vectors(oracle, embedder, expected, cli, tmp_path, kind):
    cli("export", model=embedder, output_dir=tmp_path, format=kind, dimensions=5)
    model = bert_tf.load(tmp_path)
    assert_allclose(model.embed(TEXTS), expected[5], atol=1e-4)
    assert_allclose(model.embed(TEXTS, dimensions=3), expected[3], atol=1e-4)
    with pytest.raises(InputError, match="have 5 numbers"):
        model.embed(TEXTS, dimensions=6)
    assert json.loads((tmp_path / "bert_tf.json").read_text())["task"] == "embedding+dimensions"
    if kind == "model_folder":
        assert_allclose(oracle("settings.encode", model=tmp_path, texts=TEXTS), expected[5], atol=1e-5)


def test_evaluation_searches_with_the_cut_vectors(embedder, cli, tmp_path):
    queries, documents = [f"{a} good {a}" for a in "abcdefgh"], [f"the {a} film" for a in "abcdefgh"]
    rows = [{"text": query, "text_pair": document} for query, document in zip(queries, documents, strict=True)]
    model = bert_tf.load(embedder)

    def mrr(size):
        scores = model.embed(queries, dimensions=size) @ model.embed(documents, dimensions=size).T
        return np.mean(1 / (scores >= scores.diagonal()[:, None]).sum(1))

    assert mrr(3) != pytest.approx(mrr(12), abs=0.01)
    assert model.evaluate(rows, dimensions=3)["eval_mrr"] == pytest.approx(mrr(3))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("evaluate", model=embedder, input_file=tmp_path / "rows.jsonl", output_dir=tmp_path / "out", dimensions=3)
    assert toys.eval_results(tmp_path / "out")["eval_mrr"] == pytest.approx(mrr(3), abs=1e-4)
