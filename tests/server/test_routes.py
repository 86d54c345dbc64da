"""What each route answers, for every task."""

import json
import math
import shutil

import numpy as np
import openai
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from bert_tf.text.knowledge import Knowledge
from tests import toys
from tests.export.test_onnx_model import CASES, MODELS, RELEASED, assert_alike

ODD = [None, 5, 1.5, True, "", [], [5], [[]], {}, {"a": 1}, "\ud800", ["a", None]]


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.inference.for_any_size", lambda function, free_axes: function)


@pytest.mark.parametrize("task", sorted(CASES.keys() - {"embedding", "language_model"}))
def test_every_task_gives_its_stored_answers_in_parts_and_names_a_bad_row(serving, task):
    server, rows = serving(MODELS / task, max_batch_tokens=8), CASES[task]["rows"]
    status, answers = server.ask("/predict", {"inputs": rows})
    assert status == 200
    assert_alike(answers, CASES[task]["answers"])

    info = server.ask("/info")[1]
    assert server.ask(info["example"]["route"], info["example"]["body"])[0] == 200
    (sample,) = info["example"]["body"]["inputs"]
    status, reply = server.ask("/predict", {"inputs": [sample, {"txet": "good"}]})
    assert status == 422 and "Row 2" in reply["error"]["message"]


@pytest.mark.parametrize(
    "task", ["regression", "relation", "question_answering", "tagging", "multiple_choice", "pretraining"]
)
def test_no_value_in_any_field_is_the_servers_fault(serving, task, monkeypatch):
    server = serving(MODELS / task)
    sample = server.model.task.row_format.sample
    fields = {*sample, "words", "document", "e1", "e2", "text_pair", "question"}
    rows = [*ODD, *(sample | {field: value} for field in sorted(fields) for value in ODD)]
    monkeypatch.setattr(server.model, "run", lambda *_: (_ for _ in ()).throw(bert_tf.InputError("It was run.")))
    assert [row for row in rows if server.ask("/predict", {"inputs": [row]})[0] != 422] == []


def test_a_long_text_is_read_in_windows_across_batches(serving):
    rows = ["the good film " * 900, "bad", "好 差 " * 40]
    answers = serving(MODELS / "windows", max_batch_tokens=100).ask("/predict", {"inputs": rows})[1]
    assert_alike(answers, bert_tf.load(MODELS / "windows").predict(rows))


def test_an_id_comes_back_as_it_went(serving):
    server, ids = serving(RELEASED / "classification"), [2**70, "<b>好\ud800", None, {"a": [1]}]
    answers = server.ask("/predict", {"inputs": [{"id": own, "text": "good"} for own in ids]})[1]
    assert [answer["id"] for answer in answers] == ids
    assert server.ask("/predict", {"inputs": []}) == (200, [])


@pytest.mark.parametrize("folder", [MODELS / "embedding", RELEASED / "embedding"])
def test_openais_client_gets_the_stored_vectors(serving, folder):
    server, case = serving(folder, api_key="key"), CASES["embedding"]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="key", max_retries=0)
    for form in (openai.omit, "float"):  # left to itself, it asks for base64
        reply = client.embeddings.create(model="any", input=case["rows"], encoding_format=form)
        assert_allclose([item.embedding for item in reply.data], case["answers"], atol=1e-5)
        assert [item.index for item in reply.data] == list(range(len(case["rows"])))
    assert client.embeddings.create(model="any", input="good film").usage.total_tokens == 4
    assert client.embeddings.create(model="any", input="good " * 99).data[0].truncated
    with pytest.raises(openai.UnprocessableEntityError, match="not token ids"):
        client.embeddings.create(model="any", input=[[1, 2]])
    with pytest.raises(openai.UnprocessableEntityError, match="have 12 numbers"):
        client.embeddings.create(model="any", input="good", dimensions=13)
    first = np.array(case["answers"])[:, :4]
    reply = client.embeddings.create(model="any", input=case["rows"], dimensions=4)
    assert_allclose([item.embedding for item in reply.data], first / np.linalg.norm(first, axis=1)[:, None], atol=1e-5)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="other").embeddings.create(model="any", input="good")


def test_openais_client_lists_the_model_sends_2048_inputs_and_reads_an_errors_type_and_code(serving):
    server = serving(RELEASED / "embedding", api_key="key")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="key", max_retries=0)
    (model,) = client.models.list()
    assert openai.types.Model.model_validate(model.to_dict()).id == "toy" and client.models.retrieve("toy") == model
    assert len(client.embeddings.create(model="toy", input=["good"] * 2048, user="me").data) == 2048
    for call, status, code in [
        (lambda: client.embeddings.create(model="toy", input=["good"] * 2049), 413, "request_too_large"),
        (lambda: client.embeddings.create(model="toy", input=[]), 422, "invalid_value"),
        (lambda: client.models.retrieve("some/other"), 404, "not_found"),
        (client.with_options(api_key="other").models.list, 401, "invalid_api_key"),
    ]:
        with pytest.raises(openai.APIStatusError) as caught:
            call()
        error = openai.types.ErrorObject.model_validate(caught.value.body)
        assert (caught.value.status_code, error.type, error.code) == (status, "invalid_request_error", code)


DOCUMENTS = ["bad film", "好", "the good film", "差 差"]
YES_OR_NO = Classification(max_seq_length=20, pairs=True, labels=("Yes", "no"))


def ranking(server, **more):
    status, reply = server.ask("/rerank", {"query": "good", "documents": DOCUMENTS} | more)
    assert status == 200, reply
    assert all(0 <= own["relevance_score"] <= 1 for own in reply["results"])
    return [(own["index"], own["relevance_score"]) for own in reply["results"]]


def assert_ranked_by(found, scores):
    assert [index for index, _ in found] == np.argsort(scores)[::-1].tolist()
    assert [score for _, score in found] == pytest.approx(sorted(scores, reverse=True), abs=1e-5)


def test_vectors_rank_by_cosine(serving):
    server, vectors = serving(RELEASED / "embedding"), bert_tf.load(MODELS / "embedding").embed(["good", *DOCUMENTS])
    assert_ranked_by(ranking(server), ((1 + vectors[1:] @ vectors[0]) / 2).tolist())
    assert ranking(server, top_n=2, documents=[{"text": text} for text in DOCUMENTS]) == ranking(server)[:2]
    assert "/v1/embeddings" in server.ask("/predict", {"inputs": ["good"]})[1]["error"]["message"]


def test_rank_fields_choose_the_text_and_documents_come_back_whole(serving):
    server = serving(RELEASED / "embedding")
    documents = [{"title": "差", "text": "the", "id": 1}, {"title": "good", "text": "the"}, {"title": "film"}, "bad"]
    found = ranking(server, query="good the", documents=documents, rank_fields=["title", "text"], priority=None)
    assert found == ranking(server, query="good the", documents=["差 the", "good the", "film", "bad"])
    assert found[0] == (1, pytest.approx(1))
    body = {"query": "good", "documents": documents[:1], "return_documents": True, "model": "any"}
    assert server.ask("/v1/rerank", body)[1]["results"][0]["document"] == documents[0]


def test_max_tokens_per_doc_cuts_each_document(serving):
    server, body = serving(RELEASED / "embedding"), {"documents": ["the good film", "好 abc", "bad film"]}
    assert ranking(server, **body, max_tokens_per_doc=2) == ranking(server, documents=["the good", "好 a", "bad film"])
    results = server.ask("/v2/rerank", body | {"query": "good", "max_tokens_per_doc": 2})[1]["results"]
    assert {result["index"] for result in results if result.get("truncated")} == {0, 1}


def with_prompts(folder, default="query", **prompts):
    shutil.copytree(MODELS / "embedding", folder, ignore=shutil.ignore_patterns("bert_tf.json"))
    settings = {"prompts": prompts, "default_prompt_name": default, "model_type": "SentenceTransformer"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.slow
def test_prompts_are_those_of_encode_query_and_encode_document(serving, tmp_path, oracle):
    cases = [
        {"query": "the ", "document": ""},
        {"query": "the ", "document": "bad "},
        {"sts": "the ", "default": "sts"},
    ]
    for number, prompts in enumerate(cases):
        folder = with_prompts(tmp_path / str(number), **prompts)
        cosines = oracle("reranking.similarities", model=folder, query="good", documents=DOCUMENTS)
        assert_ranked_by(ranking(serving(folder)), [(1 + cosine) / 2 for cosine in cosines])


@pytest.mark.parametrize(("prompts", "before_document"), [({"document": ""}, ""), ({"passage": "好 "}, "好 ")])
def test_a_document_never_gets_the_querys_prompt(serving, tmp_path, prompts, before_document):
    folder = with_prompts(tmp_path / "model", query="the film ", **prompts)
    vectors = bert_tf.load(MODELS / "embedding").embed(["the film good", *(before_document + d for d in DOCUMENTS)])
    assert_ranked_by(ranking(serving(folder)), ((1 + vectors[1:] @ vectors[0]) / 2).tolist())


@pytest.mark.parametrize("name", ["windows", "knowledge"])
def test_a_classifier_of_single_texts_cannot_rank_in_windows_or_with_facts_either(serving, name):
    status, reply = serving(MODELS / name).ask("/rerank", {"query": "good", "documents": DOCUMENTS})
    assert status == 422 and "cannot rank" in reply["error"]["message"]


def test_a_masked_lm_ranks_by_cosine_too(serving):
    query, *others = (
        vector / math.hypot(*vector) for vector in bert_tf.load(MODELS / "pretraining").embed(["good", *DOCUMENTS])
    )
    assert_ranked_by(ranking(serving(MODELS / "pretraining")), [float(1 + query @ other) / 2 for other in others])


@pytest.mark.parametrize(
    ("task", "score"),
    [
        (Regression(max_seq_length=20), lambda answer: 1 / (1 + math.exp(-answer["value"]))),  # as from elsewhere
        (Regression(max_seq_length=20, activation="identity"), lambda answer: 1 / (1 + math.exp(-answer["value"]))),
        (
            Regression(max_seq_length=20, pairs=True, target_mean=2.5, target_scale=1.5),
            lambda answer: 1 / (1 + math.exp(-(answer["value"] - 2.5) / 1.5)),
        ),
        (YES_OR_NO, lambda answer: answer["scores"]["Yes"]),
        (YES_OR_NO.replace(long_text="windows"), lambda answer: answer["scores"]["Yes"]),
        (
            YES_OR_NO.replace(knowledge_file=Knowledge("film\tis\tgood\n")),
            lambda answer: answer["scores"]["Yes"],
        ),
    ],
)
def test_a_model_of_pairs_ranks_by_its_answer(serving, tmp_path, task, score):
    toys.model(task, num_hidden_layers=1).save(tmp_path)
    answers = bert_tf.load(tmp_path).predict([("good", text) for text in DOCUMENTS])
    assert_ranked_by(ranking(serving(tmp_path)), list(map(score, answers)))


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/predict", b"{", "not JSON"),
        ("/predict", b'{"inputs": ["\xff"]}', "not JSON"),
        ("/predict", b'{"inputs": [{"id": NaN, "text": ""}]}', "finite"),
        ("/predict", b"[" * 99999, "not JSON"),
        ("/predict", ["good"], "JSON object"),
        ("/predict", {"inputs": "good"}, "is a list"),
        ("/predict", {"inputs": ["good"], "top_k": 1}, "top_k"),
        ("/v1/embeddings", {"input": "good"}, "--encoder_only"),
        ("/v1/embeddings", {"input": []}, "empty"),
        ("/v1/embeddings", {"input": "good", "encoding_format": "int8"}, "float or base64"),
        ("/v1/embeddings", {"input": "good", "prompt_name": "query"}, "no prompt"),
        ("/rerank", {"query": "good", "documents": ["bad"]}, "cannot rank"),
        ("/rerank", {"query": "good", "documents": ["bad", 5]}, "documents[1]"),
        ("/rerank", {"documents": ["bad"]}, "query"),
        ("/rerank", {"query": "good", "documents": ["bad"], "top_n": 0}, "top_n"),
        ("/rerank", {"query": "good", "documents": ["bad"], "max_tokens_per_doc": 0}, "max_tokens_per_doc"),
        ("/rerank", {"query": "good", "documents": ["bad"], "max_chunks_per_doc": 2}, "support 'max_chunks_per_doc'"),
        ("/rerank", {"query": "good", "documents": ["bad"], "rank_fields": ["text", "titel"]}, "titel"),
        ("/rerank", {"query": "good", "documents": [{"title": "bad"}]}, "rank_fields"),
        ("/v1/embeddings", {"input": "good", "input_type": "query"}, "support 'input_type'"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_body_gets_422_and_the_cause(serving, path, body, cause):
    status, reply = serving(RELEASED / "classification").ask(path, body)
    assert status == 422 and cause in reply["error"]["message"]


def test_the_page_takes_nothing_from_elsewhere_and_sets_no_html(serving):
    status, page = serving(RELEASED / "classification", api_key="key").ask("/")
    assert status == 200 and "<form" in page
    assert [word for word in ("http:", "https:", "src=", "innerHTML", "insertAdjacentHTML") if word in page] == []
