"""`--long_text=windows`: every token is read, and a document's windows make one answer."""

import json

import numpy as np
import pytest
from scipy import special

import bert_tf
from bert_tf.tasks.classification import windows
from bert_tf.tasks.classification.excerpts import excerpts
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification
from tests import toys
from tests.conftest import FIXTURES

LETTERS = "abcdefghijklmnopqrstuvwxyz"


def in_windows(task):
    return task.replace(long_text="windows")


def test_every_token_is_in_a_window_and_the_shorter_of_a_pair_is_in_all():
    tokenizer, task = (
        toys.start().tokenizer,
        in_windows(Classification(labels=("x", "y"), max_seq_length=14, pairs=True)),
    )
    examples, rows = task.linear_problem.sequences([{"text": "good film", "text_pair": " ".join(LETTERS)}], tokenizer)
    texts = [[toys.VOCABULARY[i] for i in ids] for ids in examples.split("input_ids")]
    assert rows.tolist() == [0] * len(texts) and max(map(len, texts)) <= 14
    assert {tuple(tokens[:4]) for tokens in texts} == {("[CLS]", "good", "film", "[SEP]")}
    assert {token for tokens in texts for token in tokens[4:-1]} == set(LETTERS)


@pytest.mark.parametrize("section", [4096, 20], ids=["in one example", "in several"])
@pytest.mark.parametrize("inner", [Classification(labels=("x", "y", "z"), temperature=2.0), Regression()], ids=type)
def test_the_answer_pools_what_the_plain_model_says_of_each_window(inner, section, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_SECTION_TOKENS", section)
    inner = inner.replace(max_seq_length=10, pairs=False)
    (plain := toys.model(inner)).save(tmp_path / "plain")
    (whole := toys.model(in_windows(inner))).restore(plain.as_checkpoint())
    whole.save(tmp_path / "whole")

    documents = [" ".join(LETTERS), "good", " ".join(LETTERS[:11])]
    pieces, owners = whole.task.linear_problem.sequences([{"text": text} for text in documents], plain.tokenizer)
    logits = plain.run(pieces, 8, "").predictions["logits"]
    for row, answer in enumerate(bert_tf.load(tmp_path / "whole", batch_size=2).predict(documents)):
        own = logits[owners == row]
        assert len(own) == (4, 1, 2)[row] and "truncated" not in answer
        if "value" in answer:
            assert answer["value"] == pytest.approx(own.mean(), abs=1e-5)
        else:
            expected = special.softmax(np.log(np.exp(2 * own).mean(0)) / 2)
            assert list(answer["scores"].values()) == pytest.approx(expected, abs=1e-5)


def test_excerpts_lie_around_the_word_that_tells_the_class_and_chance_gives_none():
    random, classes = np.random.default_rng(0), np.arange(60) % 3
    documents, places = random.integers(10, 500, (60, 300)), random.integers(300, size=60)
    assert list(excerpts(documents.tolist(), classes, 40)) == []
    documents[np.arange(60), places] = classes
    found = list(excerpts(documents.tolist(), classes, 40))
    assert [(row, len(documents[row][own])) for row, own in found] == [
        (n, size) for n in range(60) for size in (5, 10, 20, 40)
    ]
    assert all(own.start <= places[row] < own.stop for row, own in found)


def late_class(count, seed):
    random = np.random.default_rng(seed)
    for index in range(count):
        words = [*random.choice(list(LETTERS), random.integers(45, 70)), label := ("good", "bad")[index % 2], "a"]
        yield {"text": " ".join(words), "label": label}


@pytest.mark.slow
def test_a_class_that_shows_only_at_the_end_is_learned_and_its_export_reads_it_too(cli, saved, tmp_path):
    toys.model(num_hidden_layers=1).save(tmp_path / "start")
    files = {"train_file": saved("train.jsonl", late_class(64, 0)), "dev_file": saved("dev.jsonl", late_class(40, 1))}
    flags = {
        "auto": True,
        "init_checkpoint": tmp_path / "start",
        "num_train_steps": 120,
        "eval_steps": 60,
        "xla": False,
    }
    said = cli("classify", output_dir=tmp_path / "run", max_seq_length=8, dropout=0, **files, **flags).err
    assert "--long_text=windows" in said and toys.eval_results(tmp_path / "run")["eval_accuracy"] > 0.9

    cli("export", model=tmp_path / "run", output_dir=tmp_path / "export", format="onnx")
    assert bert_tf.load(tmp_path / "export").evaluate(files["dev_file"])["eval_accuracy"] > 0.9


def test_a_stored_model_in_windows_gives_the_answers_that_it_gave():
    case = json.loads((FIXTURES / "models-v1/windows.json").read_text("utf-8"))
    for answer, old in zip(
        bert_tf.load(FIXTURES / "models-v1/windows").predict(case["rows"]), case["answers"], strict=True
    ):
        assert answer["scores"] == pytest.approx(old["scores"], abs=1e-5)
