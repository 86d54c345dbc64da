"""SavedModels as a client meets them, and the tokenizer inside them against the one that training uses."""

import csv
import dataclasses
import json
import math
import pickle
import random
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from numpy.testing import assert_allclose, assert_array_equal

from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.errors import InputError
from bert_tf.export import saved_model, text_signature
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.pretraining.task import Pretraining
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys
from tests.conftest import GOLDEN, unavailable
from tests.text.test_tokenizer import AWKWARD

VOCABULARIES = ("uncased", "cased", "chinese")
ODD = [b"", b"good " * 5000, b"good \xff\xc3film", b"good film"]
CLIENT = """
import os, pickle, sys
import tensorflow as tf

def answer(folder, requests):
    served = tf.saved_model.load(folder)
    call = lambda signature, inputs: served.signatures[signature](**{k: tf.constant(v) for k, v in inputs.items()})
    replies = {case: {k: v.numpy() for k, v in call(*request).items()} for case, request in requests.items()}
    return replies | {"signatures": set(served.signatures)}

os.chdir(sys.argv[1])
requests = pickle.load(sys.stdin.buffer)
replies = {"ids_only": answer("ids_only", requests.pop("ids_only"))}
try:
    tf.saved_model.load("chinese")
except Exception as error:
    replies["without tensorflow_text"] = str(error)
assert "tensorflow_text" not in sys.modules
import tensorflow_text
replies |= {name: answer(name, requests[name]) for name in requests}
assert "bert_tf" not in sys.modules
pickle.dump(replies, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def graph_tokenizer():
    try:
        from bert_tf.export.graph_tokenizer import GraphTokenizer
    except ImportError as error:
        unavailable(str(error))
    return GraphTokenizer


@pytest.fixture(scope="module")
def golden():
    return [json.loads(line) for line in (GOLDEN / "tokenizer.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="module")
def tokenizers(vocab_files):
    return {name: WordPieceTokenizer(vocab_files[name], name != "cased") for name in VOCABULARIES}


def column(path, name):
    with open(path, encoding="utf-8", newline="") as stream:
        return [row[name] for row in csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE)]


def padded(tokenizer, texts_ids, max_length):
    rows = [[tokenizer.cls_id, *ids[: max_length - 2], tokenizer.sep_id] for ids in texts_ids]
    ids = tf.ragged.constant(rows).to_tensor().numpy()
    return {"input_ids": ids, "input_mask": np.sign(ids), "segment_ids": ids * 0}


def scores(answers):
    return [list(answer["scores"].values()) for answer in answers]


# The tokenizer


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_graph_gives_the_original_s_ids_and_ours(graph_tokenizer, tokenizers, golden, name):
    tokenizer, draw = tokenizers[name], random.Random(0)
    graph = graph_tokenizer(tokenizer)
    assert graph.ids(tf.constant([row["text"] for row in golden]), 9999).to_list() == [row[name] for row in golden]

    texts = ["##ing", "# ##", "[UNK] [CLS]", "a" * 200, "a" * 201, "я" * 200, "я" * 201]
    texts += ["".join(draw.choices(AWKWARD.replace("\ud800", ""), k=12)) for _ in range(500)]
    texts += [f"a{chr(code)}b" for code in draw.sample([*range(0xD800), *range(0xE000, 0x20000)], 2000)]
    assert graph.ids(tf.constant(texts), 9999).to_list() == tokenizer.batch_ids(texts)


@pytest.mark.parametrize(("lower", "strip", "split"), [(True, True, True), (True, False, True), (False, True, False)])
def test_each_option_gives_our_words(graph_tokenizer, lower, strip, split):
    tokenizer, draw = (
        WordPieceTokenizer(toys.VOCABULARY, lower, strip_accents=strip, split_chinese=split),
        random.Random(1),
    )
    alphabets = AWKWARD.replace("\ud800", ""), "ΣΣΑ .'\u0345\u200b1"  # the second, for the final sigma
    texts = ["".join(draw.choices(alphabet, k=8)) for alphabet in alphabets for _ in range(500)]
    words = graph_tokenizer(tokenizer).words(tf.constant(texts)).to_list()
    assert [[word.decode() for word in row] for row in words] == [tokenizer.words(text) for text in texts]


def test_the_last_of_duplicate_entries_wins_and_empty_ones_keep_their_place(graph_tokenizer):
    tokenizer = WordPieceTokenizer(["[UNK]", "[CLS]", "[SEP]", "a", "", "##", "", "a", "##a", "\ufffd"])
    assert graph_tokenizer(tokenizer).ids(tf.constant(["aa", "a" * 201]), 9).to_list() == [[7, 8], [0]]


@pytest.mark.parametrize("max_length", [9, 10])
def test_pairs_are_cut_as_the_original_cuts_them(graph_tokenizer, max_length):
    tokenizer, sizes = WordPieceTokenizer(toys.VOCABULARY), [(a, b) for a in range(10) for b in range(10)]
    texts = [tf.constant(["a " * a for a, _ in sizes]), tf.constant(["b" * b for _, b in sizes])]
    inputs = {name: value.numpy() for name, value in graph_tokenizer(tokenizer).encode(texts, max_length).items()}
    for row, (a, b) in enumerate(sizes):
        while a + b > max_length - 3:
            a, b = (a - 1, b) if a > b else (a, b - 1)
        whole, padding = tokenizer.encode("a " * a, "b" * b), [0] * (max_length - 3 - a - b)
        assert inputs["input_ids"][row].tolist() == whole.ids + padding
        assert inputs["segment_ids"][row].tolist() == whole.segment_ids + padding
        assert inputs["input_mask"][row].tolist() == [1] * len(whole.ids) + padding


# In a new process


@pytest.fixture(scope="module")
def client(graph_tokenizer, tokenizers, golden, tiny, shared, tmp_path_factory):
    """The models, their exports' folder, and what one new process was asked and answered once the sources were gone."""

    def toy(task, name):
        changes = {"vocab_size": len(tokenizers[name].vocabulary), "max_position_embeddings": 512}
        config = dataclasses.replace(toys.CONFIG, num_hidden_layers=1, **changes)
        return Model(task, Checkpoint(name, config, tokenizers[name]), devices.for_serving())

    models = {
        "uncased": Model(Classification(labels=("bad", "good"), pairs=False), resolve(tiny), devices.for_serving()),
        "cased": toy(Pretraining(max_seq_length=512), "cased"),
        "chinese": toy(Classification(labels=("差", "中", "好")), "chinese"),
        "ids_only": toys.model(Classification(labels=("0", "1"), max_seq_length=20), num_hidden_layers=1),
    }
    models["uncased"].restore(resolve(tiny), allow_new=True)
    models["uncased"].network.classifier.kernel.assign(np.random.default_rng(0).normal(0, 0.3, (128, 2)))
    source, folder = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("served")
    for name, model in models.items():
        model.save(source / name)
        stored = Model.trained(resolve(str(source / name)), devices.for_serving())
        saved_model.write(stored, str(source / "export"), text_signature=name != "ids_only")
        shutil.move(source / "export", folder / name)
    shutil.rmtree(source)

    english = column(shared / "data/glue/SST-2/dev.tsv", "sentence")
    chinese = column(shared / "data/chinese/chnsenticorp/dev.tsv", "text_a")[:200]
    requests = {name: {"golden": ("serving_text", {"text": [row["text"] for row in golden]})} for name in VOCABULARIES}
    for case, texts in {"dev": english, "alone": english[1:2], "odd": ODD, "none": np.array([], str)}.items():
        requests["uncased"][case] = "serving_text", {"text": texts}
    requests["chinese"]["dev"] = "serving_text", {"text": chinese}
    requests["chinese"]["pairs"] = "serving_text_pair", {"text": chinese[:50], "text_pair": chinese[50:100]}
    ids = {name: value.astype("int32") for name, value in toys.inputs((17, 3, 8, 11, 5)).items()}
    for name in models:
        requests.setdefault(name, {})["ids"] = "serving_default", ids

    reply = subprocess.run(
        [sys.executable, "-I", "-c", CLIENT, folder], input=pickle.dumps(requests), capture_output=True
    )
    assert reply.returncode == 0, reply.stderr.decode()
    return types.SimpleNamespace(models=models, folder=folder, requests=requests, replies=pickle.loads(reply.stdout))


@pytest.mark.parametrize("name", VOCABULARIES)
def test_golden_strings_get_the_answers_of_their_golden_ids(client, golden, name):
    model, reply = client.models[name], client.replies[name]["golden"]
    inputs = padded(model.tokenizer, [row[name] for row in golden], model.task.max_seq_length)
    if name == "cased":
        states = model.network.encoder(inputs)["sequence_output"].numpy()
        means = [row[:length].mean(0) for row, length in zip(states, inputs["input_mask"].sum(1), strict=True)]
        assert_allclose(reply["embedding"], means, atol=1e-5)
    else:
        logits = model.network.serve(inputs)["logits"]
        assert_allclose(reply["probabilities"], tf.nn.softmax(logits), atol=1e-5)


@pytest.mark.parametrize(("name", "case"), [("uncased", "dev"), ("chinese", "dev"), ("chinese", "pairs")])
def test_real_text_gets_the_answers_of_predict(client, name, case):
    (_, texts), reply = client.requests[name][case], client.replies[name][case]
    rows = [dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True)]
    answers = Predictor(client.models[name]).predict(rows)
    assert np.ptp(scores(answers), axis=0).max() > 0.005  # so texts differ by far more than the tolerance
    assert_allclose(reply["probabilities"], scores(answers), atol=1e-4, rtol=0)
    assert [label.decode() for label in reply["label"]] == [answer["label"] for answer in answers]


def test_a_sentence_scores_the_same_alone_and_among_longer_ones(client):
    replies = client.replies["uncased"]
    assert_allclose(replies["alone"]["probabilities"][0], replies["dev"]["probabilities"][1], atol=1e-5)


def test_empty_long_and_invalid_strings_get_an_answer(client):
    replies = client.replies["uncased"]
    answers = Predictor(client.models["uncased"]).predict([text.decode(errors="ignore") for text in ODD])
    assert_allclose(replies["odd"]["probabilities"], scores(answers), atol=1e-5)
    assert replies["none"]["probabilities"].shape == (0, 2)


def test_ids_get_the_model_s_outputs(client):
    assert set(client.replies["cased"]["ids"]) == {"logits", "next_sentence_logits", "sequence_output", "pooled_output"}
    for name, model in client.models.items():
        for output, expected in model.network.serve(client.requests[name]["ids"][1]).items():
            assert_allclose(client.replies[name]["ids"][output], expected, atol=1e-4)


def test_only_an_export_with_text_needs_tensorflow_text(client):
    assert client.replies["ids_only"]["signatures"] == {"serving_default"}
    assert "Op type not registered" in client.replies["without tensorflow_text"]


def test_only_a_model_that_does_not_say_whether_it_reads_pairs_has_both_signatures(client):
    assert client.replies["uncased"]["signatures"] == {"serving_default", "serving_text"}
    assert client.replies["chinese"]["signatures"] == {"serving_default", "serving_text", "serving_text_pair"}


def test_vocabulary_and_labels_can_be_read_from_the_export(client, tokenizers):
    extras = client.folder / "chinese/assets.extra"
    assert WordPieceTokenizer(extras / "vocab.txt").vocabulary == tokenizers["chinese"].vocabulary
    assert json.loads((extras / "bert_tf.json").read_bytes())["labels"] == ["差", "中", "好"]


def subfields(message, number):
    """By the protobuf library, which keeps the fields of a message that it has no definition for."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def test_each_signature_has_a_warm_up_request_that_it_answers(client):
    folder, warmed = client.folder / "chinese", set()
    served = tf.saved_model.load(str(folder))
    for record in tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")):
        [request] = subfields(subfields(record.numpy(), 6)[0], 1)
        signature, inputs = subfields(subfields(request, 1)[0], 3)[0].decode(), {}
        for entry in subfields(request, 2):
            [name], [tensor] = subfields(entry, 1), subfields(entry, 2)
            inputs[name.decode()] = tf.io.parse_tensor(tensor, tf.string if b"text" in name else tf.int32)
        assert all(len(output) == 2 for output in served.signatures[signature](**inputs).values())
        warmed.add(signature)
    assert warmed == set(served.signatures)


def test_an_exported_encoder_can_be_fine_tuned(client):
    encoder, inputs = tf.saved_model.load(str(client.folder / "cased")), client.requests["cased"]["ids"][1]
    expected = client.replies["cased"]["ids"]["pooled_output"]
    assert_allclose(encoder(inputs)["pooled_output"], expected, atol=1e-5)
    assert not np.allclose(*(encoder(inputs, training=True)["pooled_output"] for _ in range(2)))
    assert len(encoder.variables) == len(client.models["cased"].network.encoder.trainable_variables)
    assert list(encoder.regularization_losses) == []

    def loss(training):
        return tf.reduce_mean(tf.square(encoder(inputs, training=training)["pooled_output"] - 0.5))

    before = loss(training=False)
    for _ in range(5):
        with tf.GradientTape() as tape:
            value = loss(training=True)
        gradients = tape.gradient(value, list(encoder.trainable_variables))
        for variable, gradient in zip(encoder.trainable_variables, gradients, strict=True):
            variable.assign_sub(0.1 * tf.convert_to_tensor(gradient))  # which fails on None
    assert loss(training=False) < before / 2


# The other tasks, and the check

ROWS = [{"text": "the good film.", "text_pair": "bad " * 30}, {"text": "", "text_pair": "南京?"}]


def test_the_check_measures_how_far_a_regressor_of_pairs_has_moved(graph_tokenizer, tmp_path):
    model = toys.model(Regression(pairs=True, max_seq_length=14), num_hidden_layers=1)
    saved_model.write(model, str(tmp_path), text_signature=True)
    model.network.classifier.bias.assign_add([0.25])
    assert saved_model.check_text(model, str(tmp_path), ROWS) == pytest.approx(0.25, abs=1e-5)


def test_several_labels_are_named_in_their_columns_and_a_wrong_one_fails_the_check(graph_tokenizer, tmp_path):
    model = toys.model(MultiLabel(labels=("yes", "no", "好"), pairs=False, max_seq_length=14), num_hidden_layers=1)
    model.network.classifier.bias.assign([4.0, -4.0, 4.0])
    saved_model.write(model, str(tmp_path), text_signature=True)
    served, rows = tf.saved_model.load(str(tmp_path)), [{"text": "the good film."}]
    signature = served.signatures["serving_text"]
    assert_array_equal(signature(text=["the good film."])["labels"], [[b"yes", b"", "好".encode()]])
    assert text_signature.difference(model, signature, rows) < 1e-5

    def swapped(**texts):
        return signature(**texts) | {"labels": tf.constant([["", "no", ""]])}

    assert text_signature.difference(model, swapped, rows) == math.inf


def test_question_answering_takes_ids_and_needs_no_tensorflow_text(monkeypatch, tmp_path, caplog):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    task = QuestionAnswering(max_seq_length=32, max_query_length=8, doc_stride=8)
    model, inputs = toys.model(task, num_hidden_layers=1), {k: v.astype("int32") for k, v in toys.inputs().items()}
    with caplog.at_level("INFO", "bert_tf"):
        assert not text_signature.gets_text_signature(model, None)
    assert "question answering has no text signature" in caplog.text
    with pytest.raises(InputError, match="Drop --text_signature"):
        text_signature.gets_text_signature(model, True)
    saved_model.write(model, str(tmp_path))
    outputs, expected = saved_model.load(str(tmp_path))(inputs), model.network.serve(inputs)
    for name in ("start_logits", "end_logits"):
        assert_allclose(outputs[name], expected[name], atol=1e-5)
