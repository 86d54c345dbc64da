"""The public Python interface."""

import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.tasks.embedding.task import Embedding
from tests import toys
from tests.conftest import FIXTURES


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    toys.model().save(folder)
    return folder


def test_bert_tiny_has_transformers_hidden_states(oracle, tiny):
    inputs = toys.inputs((31, 6, 18), vocab_size=30522)
    ours, theirs = (
        bert_tf.BertEncoder.from_pretrained(tiny)(inputs),
        oracle("forward", model=tiny, architecture="BertModel", inputs=inputs),
    )
    real = inputs["input_mask"] == 1
    assert_allclose(ours["sequence_output"].numpy()[real], np.array(theirs["last_hidden_state"])[real], atol=1e-4)
    assert_allclose(ours["pooled_output"], theirs["pooler_output"], atol=1e-4)


def test_masks_are_filled_as_transformers_fills_them_even_at_the_end_of_a_long_text(oracle, tiny):
    text = "The [MASK] is [MASK]."
    short, long = bert_tf.load(tiny, max_seq_length=12).predict([text, {"id": 7, "text": "so " * 50 + "thank [MASK]."}])
    ids = oracle("tokenize", model=tiny, text=text)
    logits = oracle("forward", model=tiny, architecture="BertForMaskedLM", inputs={"input_ids": [ids]})["logits"][0]
    vocabulary = bert_tf.Tokenizer.from_pretrained(tiny).vocabulary
    for position, guesses in zip((2, 4), short["masks"], strict=True):
        odds = np.exp(logits[position])
        best = np.argsort(-odds)[:5]
        assert [guess["token"] for guess in guesses] == [vocabulary[i] for i in best]
        assert_allclose([guess["score"] for guess in guesses], odds[best] / odds.sum(), atol=1e-5)
    assert (long["id"], long["truncated"], long["masks"][0][0]["token"]) == (7, True, "you")


def test_a_texts_vector_is_the_same_alone_and_among_longer_ones(base):
    model, texts = bert_tf.load(base), ["the good film is a film", "bad", "南京 ?"]
    encoder, tokenizer = bert_tf.BertEncoder.from_pretrained(base), bert_tf.Tokenizer.from_pretrained(base)
    states = [encoder({"input_ids": np.array([tokenizer.encode(text).ids])})["sequence_output"][0] for text in texts]
    assert_allclose(model.embed(texts), [np.mean(state, axis=0) for state in states], atol=1e-5)
    assert_allclose(model.embed(texts, pooling="cls"), [state[0] for state in states], atol=1e-5)
    assert model.embed([]).shape == (0, 12) and model.predict([]) == []
    assert [len(row["masks"]) for row in model.predict(["", "[MASK] [MASK]", " "])] == [0, 2, 0]


def test_a_bare_encoder_embeds_but_does_not_predict(tmp_path):
    toys.model(Embedding(max_seq_length=9)).save(tmp_path)
    (tmp_path / "bert_tf.json").unlink()
    model = bert_tf.load(tmp_path)
    assert model.embed("good").shape == (1, 12)
    with pytest.raises(bert_tf.InputError, match="no trained head"):
        model.predict(["good"])


@pytest.mark.slow
def test_the_encoder_is_a_layer_that_fits_and_saves(base, tmp_path):
    batch, labels = toys.inputs(), np.array([0, 1, 0])
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in batch}
    encoder = bert_tf.BertEncoder.from_pretrained(base)
    model = keras.Model(inputs, keras.layers.Dense(2)(encoder(inputs)["pooled_output"]))
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(batch, labels, epochs=25, verbose=0)
    assert np.abs(encoder.embeddings.words.numpy() - resolve(base).weights["encoder.embeddings.words"]).max() > 0.02
    assert np.argmax(model(batch), axis=1).tolist() == labels.tolist()
    assert not np.allclose(model(batch, training=True), model(batch))
    model.save(tmp_path / "mine.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "mine.keras")(batch), model(batch), atol=1e-6)


def test_fine_tune_learns_several_labels_and_saves(base, tmp_path, capsys):
    rows = [{"text": " ".join(["film", *words]), "label": words} for words in ([], ["good"], ["bad"], ["good", "bad"])]
    options = {"max_seq_length": 9, "num_train_steps": 80, "learning_rate": 0.02, "dropout": 0.0, "train_batch_size": 4}
    options |= {"auto": False, "eval_steps": 80, "num_layers": 1}
    model = bert_tf.fine_tune(base, task="multi_label", train=rows, dev=rows, output_dir=tmp_path / "run", **options)
    assert "eval_f1 = 1" in capsys.readouterr().err
    assert [answer["labels"] for answer in model.predict(rows)] == [sorted(row["label"]) for row in rows]
    model.save(tmp_path / "copy")
    assert toys.largest_difference(tmp_path / "copy", tmp_path / "run") == 0
    with pytest.raises(TypeError, match="'epochs'"):
        bert_tf.fine_tune(base, train=rows, epochs=1)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"learning_rate": "3e-4"}, "learning_rate is '3e-4'. It must be a number"),
        ({"learning_rate": float("nan")}, "must be above 0"),
        ({"train_batch_size": 2.5}, "must be a whole number"),
        ({"eval_batch_size": 0}, "must be at least 1"),
        ({"freeze_encoder": "False"}, "must be True or False"),
        ({"labels": "x,y"}, "must be a list"),
        ({"layers": 0}, "must be a list"),
        ({"dev": "dev.csv"}, "dev.csv does not exist"),
        ({"max_seq_length": "12"}, "must be a whole number"),
        ({"layer_rate_decay": 1.5}, "above 0 and at most 1"),
        ({"distribution_strategy": "mirror"}, "must be one of auto, off, mirrored"),
        ({"dtype": "fp16"}, "must be one of auto, float32"),
    ],
)
def test_fine_tune_refuses_what_a_flag_would(base, option, message):
    with pytest.raises(bert_tf.InputError, match=message):
        bert_tf.fine_tune(base, train=[], **option)


def test_numpys_values_and_none_are_taken_as_flags_would_be(base, tmp_path):
    rows = [{"text": "good", "label": 1}, {"text": "bad", "label": 0}]
    options = {"max_seq_length": np.int64(9), "num_layers": np.int32(1), "labels": np.array([1, 0]), "pack": np.True_}
    options |= {"learning_rate": np.float32(0.5), "num_train_steps": 1.0, "layers": None, "knowledge_file": None}
    bert_tf.fine_tune(base, train=rows, output_dir=tmp_path / "run", auto=np.False_, **options)
    bert_tf.load(tmp_path / "run", max_seq_length=np.int64(7)).save(tmp_path / "copy")
    stored = json.loads((tmp_path / "copy/bert_tf.json").read_text())
    assert (stored["max_seq_length"], stored["labels"], stored["global_step"]) == (7, ["1", "0"], 1)


def test_two_added_words_leave_old_ids_and_rows_alone(cli, oracle, base, tmp_path):
    cli("vocab", model=base, words="Cat,good,dog", output_dir=tmp_path / "grown", output_file=tmp_path / "vocab.txt")
    old, new, size = resolve(base), resolve(tmp_path / "grown"), len(toys.VOCABULARY)
    assert new.tokenizer.vocabulary == [*toys.VOCABULARY, "cat", "dog"]
    for name in ("encoder.embeddings.words", "masked_lm.bias"):
        assert len(new.weights[name]) == size + 2 and (new.weights[name][:size] == old.weights[name]).all()
        assert_allclose(new.weights[name][size], old.weights[name][old.tokenizer.ids("cat")].mean(0), atol=1e-6)
    inputs = {"input_ids": [oracle("tokenize", model=tmp_path / "grown", text="dog")]}
    assert inputs == {"input_ids": [[2, size + 1, 3]]}
    assert (
        oracle("forward", model=tmp_path / "grown", architecture="BertForPreTraining", inputs=inputs)["problems"] == []
    )
    by_flag, by_folder = ({"model": base, "vocab_file": tmp_path / "vocab.txt"}, {"model": tmp_path / "grown"})
    assert cli("predict", "cat [MASK]", **by_flag).out == cli("predict", "cat [MASK]", **by_folder).out


def test_domain_words_come_from_text_commonest_first(cli, base, tmp_path):
    (tmp_path / "text.txt").write_text("The cell divides.\nA good cell.\nCell and gene, gene 1999.\n")
    size = len(toys.VOCABULARY)
    cli("vocab", model=base, input_file=tmp_path / "text.txt", vocab_size=size + 2, output_file=tmp_path / "vocab.txt")
    assert (tmp_path / "vocab.txt").read_text().split()[size:] == ["cell", "gene"]
    assert "could never match" in cli("vocab", model=base, words="南京", output_dir=tmp_path / "x", status=2).err


def test_a_masked_lm_is_evaluated_by_its_vectors():
    model = bert_tf.load(FIXTURES / "models-v1/pretraining")
    results = model.evaluate([("a good film", "a good film"), ("南京差", "南京差")])
    assert results["eval_recall_at_1"] == 1
