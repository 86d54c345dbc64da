"""Each setting of sentence-transformers' files gives that library's answers, or is refused."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.retrieval.task import Retrieval
from tests import toys
from tests.checkpoints.conftest import edited

ENCODER, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"
TEXTS = ["the good film is a bad film . a b c", "bad", "南京 ? a b c d e f g"]
PAIRS = [["the film", "a b c d e f g h i j k l"], ["good", "bad"]]


@pytest.fixture(scope="module")
def searcher(oracle, plain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("searcher")
    options = {"similarity": "dot", "prompts": {"query": "q "}, "default": "query"}
    oracle("settings.write_search_model", model=plain, folder=folder, query_length=6, document_length=9, **options)
    return folder


@pytest.mark.parametrize("name", ["cosine", "dot", "euclidean", "manhattan"])
def test_vectors_are_compared_by_the_models_similarity(oracle, searcher, tmp_path, name):
    folder = edited(searcher, tmp_path, MODEL, similarity_fn_name=name)
    queries, documents, expected = map(np.array, oracle("settings.search", model=folder, texts=TEXTS))
    assert_allclose(task_of(resolve(folder)).similarities(queries, documents), expected, atol=1e-4)


def test_evaluation_ranks_by_it():
    rows, tokenizer = [{"text": "a", "text_pair": "b", "negative": "c"}], toys.start().tokenizer
    vectors = {"embedding": np.array([[900.0, 900], [1, 0], [1, 0]], np.float32)}  # b, c and a
    for similarity, rank in (("dot", 1), ("cosine", 2)):
        task = Retrieval(similarity=similarity)
        metrics = task.evaluator.metrics(rows, task.featurize_labelled(rows, tokenizer, training=False), vectors)
        assert metrics["mrr"] == 1 / rank and np.isfinite(metrics["loss"])


@pytest.mark.slow
def test_lengths_and_similarity_are_honoured_and_saved(oracle, searcher, tmp_path):
    expected, model = oracle("settings.search", model=searcher, texts=TEXTS), bert_tf.load(searcher)
    for name, vectors in zip(("query", "document"), expected, strict=False):
        assert_allclose(model.embed(TEXTS, prompt_name=name), vectors, atol=1e-5)
    model.save(tmp_path)
    for own, theirs in zip(oracle("settings.search", model=tmp_path, texts=TEXTS), expected, strict=True):
        assert_allclose(own, theirs, atol=1e-4)
    start = resolve(tmp_path)
    tuned = toys.task_for(Retrieval, [{"text": text, "text_pair": text} for text in TEXTS], start)
    for task in (task_of(start), tuned):
        roles = [task.for_role(role) for role in ("query", "document")]
        assert [(own.prompt, own.max_seq_length) for own in roles] == [("q ", 6), ("", 9)] and task.similarity == "dot"


@pytest.mark.slow
def test_an_export_keeps_them_and_the_tokenizers_settings(oracle, searcher, tmp_path, cli):
    folder = edited(searcher, tmp_path / "model", "tokenizer_config.json", truncation_side="left")
    cli("export", model=folder, format="onnx", output_dir=tmp_path / "export")
    queries, *_ = oracle("settings.search", model=folder, texts=TEXTS)
    assert_allclose(bert_tf.load(tmp_path / "export").embed(TEXTS, prompt_name="query"), queries, atol=1e-4)
    assert task_of(resolve(tmp_path / "export")).similarity == "dot"


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        (ENCODER, {"modality_config": {"text": {"method": "forward", "method_output_name": "pooler_output"}}}),
        (ENCODER, {"query_expansion": {"strategy": "fixed", "length": 8}}),
        (ENCODER, {"model_args": {"add_pooling_layer": False}}),
        (ENCODER, {"tokenizer_name_or_path": "another/model"}),
        (ENCODER, {"document_length": 30, "max_seq_length": 20}),
        (MODEL, {"similarity_fn_name": "maxsim"}),
        (MODEL, {"model_type": "SparseEncoder"}),
        (MODEL, {"query_prefix": "[Q] "}),
        ("1_Pooling/config.json", {"pooling_mode_new_tokens": True}),
    ],
)
def test_a_setting_that_we_do_not_run_is_refused(searcher, tmp_path, file, changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        task_of(resolve(edited(searcher, tmp_path, file, **changes))).with_pooling(None)


def test_an_early_releases_options_are_read(searcher, tmp_path):
    folder = edited(searcher, tmp_path, ENCODER)
    (folder / ENCODER).unlink()
    (folder / "sentence_roberta_config.json").write_text(json.dumps({"max_seq_length": 7}))
    assert task_of(resolve(folder)).max_seq_length == 7


def test_a_cross_encoder_cuts_at_its_own_length_and_a_default_prompt_is_refused(oracle, plain, tmp_path):
    expected = oracle("settings.write_cross_encoder", model=plain, folder=tmp_path / "a", pairs=PAIRS, max_length=9)
    model = bert_tf.load(tmp_path / "a")
    answers = model.predict([{"text": text, "text_pair": pair} for text, pair in PAIRS])
    assert_allclose([answer["value"] for answer in answers], expected, atol=1e-5)
    assert answers[0]["truncated"]
    model.save(tmp_path / "saved")
    assert task_of(resolve(tmp_path / "saved")).max_seq_length == 9

    prompted = edited(tmp_path / "a", tmp_path / "b", MODEL, prompts={"query": "q "}, default_prompt_name="query")
    with pytest.raises(InputError, match="default prompt 'q '"):
        bert_tf.load(prompted).predict([{"text": "a", "text_pair": "b"}])
    (prompted / "modules.json").unlink()  # as earlier releases saved it. No prompt is read then
    assert task_of(resolve(prompted)).max_seq_length == 9
