"""The tagging task, its BiLSTM and its command."""

import dataclasses
import json
import logging
import random

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute import devices
from bert_tf.errors import InputError
from bert_tf.modeling.layers import named_weights
from bert_tf.modeling.recurrent import BiLSTM
from bert_tf.runtime.model import Model
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import WordPieceTokenizer
from run_scripts.cli import main
from tests import toys

TOKENIZER = WordPieceTokenizer(toys.VOCABULARY)
TASK = Tagging(labels=("O", "B-LOC", "B-PER", "I-LOC"), max_seq_length=16)
TAG_OF = {"南": "B-LOC", "京": "I-LOC", "ann": "B-PER"}


def tagged(*words):
    return {"words": list(words), "tags": [TAG_OF.get(word.lower(), "O") for word in words]}


def sentences(count):
    chance = random.Random(count)
    phrases = ["南 京", "Ann", "the", "film", "good", "xyz", "."]
    return [tagged(*" ".join(chance.choices(phrases, k=chance.randint(1, 9))).split()) for _ in range(count)]


def pieces(examples):
    ids = np.split(examples.tokens["input_ids"], examples.lengths.cumsum()[:-1])
    return [" ".join(toys.VOCABULARY[index] for index in own[1:-1]) for own in ids]


def readout_by_piece(examples, task=TASK):
    """As from a model that knows each entity by its first piece, and says B-PER wherever it should not be asked."""
    wrong = {"[CLS]", "[SEP]", "a", *(piece for piece in toys.VOCABULARY if piece.startswith("##"))}
    tags = ["B-PER" if piece in wrong else TAG_OF.get(piece, "O") for piece in toys.VOCABULARY]
    best = np.array([task.labels.index(tag) for tag in tags])[examples.tokens["input_ids"]]
    return {"best": np.split(best, examples.lengths.cumsum()[:-1])}


def answer(row, task=TASK):
    examples = task.featurize([row], TOKENIZER)
    return task.decode(examples, readout_by_piece(examples), TOKENIZER)[0]


def test_forty_words_at_length_sixteen_get_a_tag_each():
    row = tagged(*["the", "xyz"] * 19, "南", "京")
    assert answer(row) == row | {"entities": [{"text": "南 京", "label": "LOC", "start": 152, "end": 155}]}
    examples = TASK.featurize_labelled([row], TOKENIZER, training=True)
    assert examples.lengths.max() == 16
    assert [target for target in examples.tokens["targets"] if target] == [1] * 38 + [2, 4]


def test_a_word_without_pieces_and_one_longer_than_a_window_keep_their_tags():
    assert answer({"words": ["Ann", "\u200b", "Oslo"]})["tags"] == ["B-PER", "O", "O"]
    assert answer({"words": ["x" * 50, "Ann"]})["tags"] == ["O", "B-PER"]


def test_only_first_pieces_are_in_the_loss_and_the_score():
    rows = [tagged("xyz", "Ann", "the")]
    examples = TASK.featurize_labelled(rows, TOKENIZER, training=False)
    scores = TASK.evaluator.metrics(rows, examples, readout_by_piece(examples))
    assert scores == {"accuracy": 1, "precision": 1, "recall": 1, "f1": 1}
    logits = np.random.default_rng(0).normal(size=(1, 9, 4)).astype("float32")
    losses = np.log(np.exp(logits[0]).sum(1, keepdims=True)) - logits[0]
    batch = {"targets": tf.constant(examples.tokens["targets"][None])}
    network = toys.model(TASK).network
    assert float(network.loss_counts(batch)["tagging"]) == 3
    total = float(network.loss_sums(batch, {"logits": logits})["tagging"])
    assert total == pytest.approx(losses[1, 0] + losses[4, 2] + losses[7, 0])


def test_offsets_count_code_points_of_the_users_string():
    text = "😀  Ánn.\t南京"
    found = answer({"text": text})
    assert found["words"] == ["😀", "Ánn", ".", "南", "京"]
    assert [tuple(entity.values()) for entity in found["entities"]] == [("Ánn", "PER", 3, 6), ("南京", "LOC", 8, 10)]
    assert answer({"text": text, "words": found["words"]}) == found
    assert answer({"text": " "}) == {"words": [], "tags": [], "entities": []}
    with pytest.raises(InputError, match="lacks the word 'Bo'"):
        answer({"text": text, "words": ["Bo"]})


def test_a_model_of_characters_reads_raw_text_as_it_was_trained():
    task = toys.task_for(Tagging, [tagged("南", "京", "x", "y")])
    assert task.by_character
    assert not toys.task_for(Tagging, sentences(5)).by_character
    by_character = dataclasses.replace(TASK, by_character=True)
    assert answer({"text": "xy 南京"}, by_character)["words"] == ["x", "y", "南", "京"]
    assert answer(tagged("x", "南", "京"), by_character)["entities"][0]["text"] == "南京"


def test_context_comes_from_the_same_document_and_is_not_tagged_twice():
    texts = [(1, "b c d"), (1, "南 京"), (1, "e f g"), (2, "h"), (None, "i"), (None, "j")]
    rows = [tagged(*text.split()) | {"document": document} for document, text in texts]
    task = dataclasses.replace(TASK, max_seq_length=8, document_context=True)
    examples = task.featurize_labelled(rows, TOKENIZER, training=True)
    assert pieces(examples) == ["b c d 南 京 e", "c d 南 京 e f", "d 南 京 e f g", "h", "i", "j"]
    assert np.count_nonzero(examples.tokens["targets"]) == 11
    answers = task.decode(examples, readout_by_piece(examples), TOKENIZER)
    assert [row["tags"] for row in answers] == [row["tags"] for row in rows]
    with pytest.raises(InputError, match="DOCSTART"):
        toys.task_for(Tagging, sentences(5), document_context=True)


def test_a_dev_tag_that_training_lacks_is_named_and_counts_as_missed(caplog):
    rows = [{"words": ["the", "Ann"], "tags": ["B-ART", "B-PER"]}]
    with caplog.at_level(logging.INFO, "bert_tf"):
        examples = TASK.featurize_labelled(rows, TOKENIZER, training=False)
    assert "['B-ART']" in caplog.text
    assert "IOB2 tags as conlleval does" in caplog.text
    assert examples.tokens["targets"].tolist() == [0, 0, 3, 0, 0, 0]
    scores = TASK.evaluator.metrics(rows, examples, readout_by_piece(examples))
    assert scores == pytest.approx({"accuracy": 0.5, "precision": 1, "recall": 0.5, "f1": 2 / 3})


def test_parts_of_speech_are_scored_by_word_and_give_no_entities():
    task = dataclasses.replace(TASK, labels=("DET", "S", "NOUN", "B"))
    rows = [{"words": ["the", "Ann", "南"], "tags": ["DET", "NOUN", "NOUN"]}]
    examples = task.featurize_labelled(rows, TOKENIZER, training=False)
    assert task.evaluator.metrics(rows, examples, readout_by_piece(examples)) == {
        task.evaluator.main_metric.removeprefix("eval_"): 2 / 3
    }
    assert answer(rows[0], task)["entities"] == []


def test_the_bilstm_on_packed_rows_equals_pytorchs_on_each_example_alone(oracle):
    lstm, chance = BiLSTM(toys.CONFIG, inputs=5, size=3, layers=2), np.random.default_rng(0)
    weights = named_weights(lstm)
    assert len(weights) == len(lstm.weights) == 12
    for weight in weights.values():
        weight.assign(chance.normal(0, 0.5, weight.shape))
    owners = np.array([[1, 1, 1, 2, 2, 3, 0], [1, 1, 0, 0, 0, 0, 0]], "int32")
    x = chance.normal(size=(2, 7, 5)).astype("float32")
    ours = lstm(tf.constant(x), tf.constant(owners)).numpy()
    examples = [x[0, :3], x[0, 3:5], x[0, 5:6], x[1, :2]]
    arrays = {name: weight.numpy() for name, weight in weights.items()}
    theirs = oracle("tagging.bilstm", weights=arrays, size=3, layers=2, examples=examples)
    np.testing.assert_allclose(ours[owners > 0], np.concatenate(theirs), atol=1e-5)
    assert not ours[owners == 0].any()


@pytest.mark.slow
def test_compiled_packed_gradients_equal_plain_padded_ones():
    task = dataclasses.replace(TASK, freeze_encoder=True, mix_layers=True, lstm_layers=1, lstm_size=5)
    model, examples = toys.model(task, num_hidden_layers=1), task.featurize_labelled(sentences(7), TOKENIZER, True)
    trained = [variable.value for variable in model.variables.values() if variable.trainable]

    def run(batch):
        with tf.GradientTape() as tape:
            loss = model.network.loss_sums(batch, model.network.forward(batch))["tagging"]
        return [loss, *tape.gradient(loss, trained)]

    chosen = tf.range(len(examples))
    packed, padded = Packer(examples, True).batch(chosen, static=True), Packer(examples, False).batch(chosen)
    assert len(packed["input_ids"]) < len(padded["input_ids"])
    for one, other in zip(tf.function(run, jit_compile=True, autograph=False)(packed), run(padded), strict=True):
        assert np.abs(other).max() > 0
        np.testing.assert_allclose(one, other, atol=2e-4)


@pytest.mark.slow
def test_a_frozen_encoder_with_a_bilstm_trains_and_exports(run, cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    options = {"freeze_encoder": True, "lstm_layers": 1, "lstm_size": 5, "learning_rate": 0.05, "num_train_steps": 30}
    model = bert_tf.fine_tune(run, "tagging", train=sentences(60), output_dir=folder, max_seq_length=16, **options)
    assert [row["tags"] for row in model.predict(sentences(9))] == [row["tags"] for row in sentences(9)]
    before, after = resolve(run).weights, resolve(folder).weights
    assert all(np.array_equal(before[name], after[name]) for name in before if name.startswith("encoder."))
    assert json.loads((folder / "model/config.json").read_text())["architectures"] == ["BertModel"]
    assert "Reloaded" in cli("export", model=folder, output_dir=tmp_path_factory.mktemp("export")).err


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagging")
    flags = toys.write_model_files(folder, num_hidden_layers=1, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    for name, count in (("train", 60), ("dev", 9), ("test", 8)):
        lines = ("".join(f"{w}\t{t}\n" for w, t in zip(*row.values(), strict=True)) for row in sentences(count))
        flags[f"{name}_file"] = folder / name
        (folder / name).write_text("\n".join(lines), "utf-8")
    flags |= {"output_dir": folder / "run", "max_seq_length": 16, "learning_rate": 0.03, "num_train_steps": 50}
    assert main(["tag", "--eval_steps=50", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return folder / "run"


def test_the_command_learns_and_writes_its_files(run):
    assert toys.eval_results(run)["eval_f1"] == 1
    mode, _, *types = (run / "tag_report.txt").read_text().splitlines()
    assert "conlleval" in mode
    assert [line.split()[-1] for line in types] == ["LOC", "PER"]
    answers = map(json.loads, (run / "test_predictions.jsonl").read_text("utf-8").splitlines())
    assert [row["tags"] for row in answers] == [row["tags"] for row in sentences(8)]
    lines = [line.split() for line in (run / "test_predictions.conll").read_text("utf-8").splitlines() if line]
    assert lines == [[word, tag, tag] for row in sentences(8) for word, tag in zip(*row.values(), strict=True)]


def test_transformers_opens_the_model_and_we_open_its_copy(run, oracle, cli, tmp_path):
    arguments = {"model": run / "model", "architecture": "BertForTokenClassification"}
    inputs = toys.inputs()
    theirs = oracle("forward", inputs=inputs, **arguments)
    assert theirs["problems"] == []
    model = Model.trained(resolve(run), devices.choose(distribution_strategy="off"))
    ours = model.network.serve({name: tf.constant(values, tf.int32) for name, values in inputs.items()})
    real = inputs["input_mask"] > 0
    np.testing.assert_allclose(ours["logits"].numpy()[real], np.array(theirs["logits"])[real], atol=1e-4)

    oracle("save_again", folder=tmp_path / "copy", **arguments)
    texts = ["the  Ann, xyz 南京.", "Ann"]
    answers = [json.loads(line) for line in cli("predict", *texts, model=tmp_path / "copy").out.splitlines()]
    assert answers == oracle("tagging.tag_texts", model=tmp_path / "copy", texts=texts)
    assert answers[1]["entities"] == [{"text": "Ann", "label": "PER", "start": 0, "end": 3}]


def test_a_head_is_kept_only_for_the_same_tags(run):
    stored = resolve(run)
    task = task_of(stored)
    assert task.keeps_heads(stored)
    for change in ({"labels": task.labels[::-1]}, {"lstm_layers": 1}):
        assert not dataclasses.replace(task, **change).keeps_heads(stored)
