"""The question-answering task: windows, targets, decoding, scores and packing."""

import dataclasses
import itertools
import json
import logging
import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.data.datasets import squad
from bert_tf.errors import InputError
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.tasks.question_answering.gold import gold_answers, locate
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.registry import task_of
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.text.windows import best_windows, sliding_windows
from tests import toys

TOKENIZER = WordPieceTokenizer(toys.VOCABULARY)
V1 = QuestionAnswering(max_seq_length=16, doc_stride=5)
V2 = dataclasses.replace(V1, version_2_with_negative=True)
LETTERS = " ".join("abcdefghijklmnopqrstuvwxyz")


def row(context, answer, start=None, question="a ?"):
    return {"question": question, "context": context, "answer": answer, "start": start}


def pointing(examples):
    """The predictions of a model that is sure of the training targets."""
    logits = np.zeros((len(examples), examples.lengths.max(), 2), "float32")
    logits[np.arange(len(examples))[:, None], examples.fields["answer_positions"], [0, 1]] = 10
    return {"logits": logits}


def noise(examples, seed=0):
    return {"logits": np.random.default_rng(seed).normal(0, 2, (len(examples), examples.lengths.max(), 2))}


def round_trip(task, rows, tokenizer=TOKENIZER):
    examples = task.featurize_labelled(rows, tokenizer, training=False)
    return task.decode(examples, pointing(examples), tokenizer)


# Windows


@given(st.integers(0, 80), st.integers(1, 20), st.integers(1, 30))
def test_windows_cover_every_token_and_each_token_gets_the_one_with_most_context(length, size, stride):
    windows = sliding_windows(length, size, stride)
    assert set().union(*windows) == set(range(length))
    assert [len(window) for window in windows[:-1]] == [size] * (len(windows) - 1)
    assert len(windows[-1]) <= size
    assert all(b.start - a.start == min(stride, size) and b.stop > a.stop for a, b in itertools.pairwise(windows))

    def context(token, window):
        return min(token - window[0], window[-1] - token) + 0.01 * len(window) if token in window else -1

    expected = [max(range(len(windows)), key=lambda i: context(token, windows[i])) for token in range(length)]
    assert best_windows(windows).tolist() == expected


@pytest.mark.parametrize("question_length", [10, 60])
def test_a_stride_as_long_as_the_sequence_skips_no_token(question_length):
    task, context = QuestionAnswering(max_seq_length=32, doc_stride=32), f"{LETTERS} {LETTERS}"
    examples = task.featurize([{"question": "? " * question_length, "context": context}], TOKENIZER)
    ids, segments = examples.tokens["input_ids"], examples.tokens["segment_ids"]
    assert ids[(segments == 1) & (ids != TOKENIZER.sep_id)].tolist() == TOKENIZER.ids(context)
    assert examples.lengths.max() == 32
    assert task.decode(examples, noise(examples), TOKENIZER)[0].get("truncated", False) == (question_length == 60)


@pytest.mark.parametrize("length", [1, 3, 5])
def test_with_the_stride_that_auto_chooses_an_answer_can_be_found_anywhere_in_a_passage(length):
    answers = [LETTERS[2 * first : 2 * (first + length) - 1] for first in range(27 - length)]
    rows, task = [row(LETTERS, answer) for answer in answers], QuestionAnswering(max_seq_length=20)
    chosen = task.replace(**toys.auto_settings(QuestionAnswering, rows, max_seq_length=20))
    assert [found["answer"] for found in round_trip(chosen, rows)] == answers
    assert length == 1 or [found["answer"] for found in round_trip(task, rows)] != answers
    assert toys.auto_settings(QuestionAnswering, rows, toys.start(max_position_embeddings=512)) == {
        "max_seq_length": 384,
        "max_answer_length": 30,
    }


def test_auto_leaves_room_for_the_one_long_answer_of_a_small_set():
    rows = [row(LETTERS, "a")] * 9 + [row(f"{LETTERS} {LETTERS}", f"{LETTERS} {LETTERS}")]
    assert toys.auto_settings(QuestionAnswering, rows)["max_answer_length"] == 52


# Targets


def test_a_window_without_the_whole_answer_points_at_cls():
    examples = V1.featurize_labelled([row(LETTERS, "k l", 20)], TOKENIZER, training=True)
    # The windows are a-k, f-p, k-u and p-z, each after the four tokens of `[CLS] a ? [SEP]`.
    assert examples.fields["answer_positions"].tolist() == [[0, 0], [9, 10], [4, 5], [0, 0]]


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("bad", 9, 9),
        ("bad", 10, 9),
        ("bad", -1, 9),
        (" film", 3, 4),
        ("film  ", 22, 22),
        ("bad", None, 9),
        ("film", 23, 22),
        ("film", 3, 4),
        ("film", 13, None),
        ("film", None, None),
        ("film", -1, None),
        ("ugly", 4, None),
    ],
)
def test_an_offset_is_repaired_only_if_unambiguous(text, start, expected):
    assert locate({"text": text, "answer_start": start}, "the film bad the good film") == expected


def test_an_answer_that_cannot_be_placed_is_left_out_of_training_but_still_scored(caplog):
    rows = [row("a b c", "b", 3) | {"id": "near"}, row("a a", "a", 1) | {"id": "torn"}, row("a b", "z", 0)]
    with caplog.at_level(logging.INFO, "bert_tf"):
        assert V1.featurize_labelled(rows, TOKENIZER, training=True).fields["answer_positions"].tolist() == [[5, 5]]
    assert "offsets of 1 answers" in caplog.text
    assert "Left 2 questions out" in caplog.text and "torn, row 3." in caplog.text

    examples = V1.featurize_labelled(rows, TOKENIZER, training=False)
    assert examples.fields["answer_weights"].tolist() == [1, 0, 0]
    assert V1.evaluator.metrics(rows, examples, pointing(examples))["exact_match"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "fields",
    [
        {"answers": [{"text": "12", "answer_start": 3}]},
        {"answers": {"text": np.array(["12"]), "answer_start": np.array([3])}},
        {"answer": 12, "start": "3"},
    ],
)
def test_answers_come_in_three_shapes(fields):
    assert gold_answers(fields, "Row 1") == [{"text": "12", "answer_start": 3}]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"question": "a", "context": "b"}, "Row 1 needs 'answers'"),
        ({"question": "a", "answer": "b"}, "Row 1 needs the text field 'context'"),
        (row("b", ""), "set version_2_with_negative"),
        (row("b", np.nan, np.nan), "Row 1 has no answer"),
        (row("b", "b", "first"), "start is 'first'"),
        ({"question": "a", "context": "b", "answers": {"text": ["b"], "answer_start": []}}, "Write a list"),
    ],
)
def test_a_bad_row_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        V1.featurize_labelled([bad], TOKENIZER, training=True)


@pytest.mark.parametrize(
    ("file", "vocabulary", "length"),
    [
        ("squad/xquad.en.json", "uncased", 128),
        ("squad/dev-v2.0-part.json", "cased", 128),
        ("chinese/cmrc2018_trial.json", "chinese", 384),
    ],
)
def test_decoding_the_targets_of_real_questions_gives_their_answers(shared, vocab_files, file, vocabulary, length):
    rows = squad.read_file(shared / "data" / file)[::4]
    tokenizer = WordPieceTokenizer(vocab_files[vocabulary])
    task = dataclasses.replace(V2, max_seq_length=length, doc_stride=length // 3, max_answer_length=length)
    answers = round_trip(task, rows, tokenizer)
    right = [a["answer"] == (r["answers"] or [{"text": ""}])[0]["text"] for r, a in zip(rows, answers, strict=True)]
    assert np.mean(right) > 0.98


# Decoding


@pytest.mark.parametrize(
    ("context", "answer", "start"), [("他住在“南京”附近", "南京", 4), ("β  Thé\u200b  FÍLM.", "Thé\u200b  FÍLM", 3)]
)
def test_an_answer_is_a_slice_of_the_passage(context, answer, start):
    [found] = round_trip(V1, [row(context, answer, start)])
    assert (found["answer"], found["start"], found["end"]) == (answer, start, start + len(answer))


def test_when_all_top_logits_lie_outside_the_passage():
    examples = V1.featurize([{"question": "a b c", "context": "good film"}], TOKENIZER)
    predictions = {"logits": np.array([[0, 9, 9, 9, 0, 1, 2, 0]] * 2, "float32").T[None]}
    v1, v2 = (dataclasses.replace(task, n_best_size=3) for task in (V1, V2))
    assert v2.decode(examples, predictions, TOKENIZER) == [{"answer": "", "start": None, "end": None, "score": 1.0}]
    assert 100 < v2.rankings(examples, predictions)[0].null_odds < np.inf
    assert v1.decode(examples, predictions, TOKENIZER)[0]["answer"] == "film"


@pytest.mark.parametrize("task", [V1, V2])
def test_an_empty_passage_has_no_answer(task):
    examples = task.featurize([{"question": "a", "context": text} for text in ("", " \u200b")], TOKENIZER)
    assert (
        task.decode(examples, noise(examples), TOKENIZER)
        == [{"answer": "", "start": None, "end": None, "score": 1}] * 2
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_candidates_are_those_of_a_plain_search(seed):
    task = dataclasses.replace(V2, n_best_size=6, max_answer_length=4)
    examples = task.featurize([{"question": "a ?", "context": LETTERS}], TOKENIZER)
    logits, spans = noise(examples, seed)["logits"], {}
    owner = [0] * 8 + [1] * 5 + [2] * 5 + [3] * 8  # of the windows a-k, f-p, k-u and p-z, the most central one
    for window, (starts, ends) in enumerate(logits.transpose(0, 2, 1)):
        for i, j in itertools.product(np.argsort(starts)[-6:], np.argsort(ends)[-6:]):
            first, last = 5 * window + i - 4, 5 * window + j - 4
            if 4 <= i <= j < min(15, i + 4) and owner[first] == window:
                spans[LETTERS[2 * first : 2 * last + 1]] = starts[i] + ends[j]
    texts = sorted(spans, key=spans.get, reverse=True)[:6]
    odds = min(logits[:, 0, 0] + logits[:, 0, 1]) - spans[texts[0]]

    [ranking] = task.rankings(examples, {"logits": logits})
    assert [span.text for span in ranking.spans] == texts
    assert ranking.null_odds == pytest.approx(odds)
    assert (ranking.choose(odds + 1e-6).text, ranking.choose(odds - 1e-6).text) == (texts[0], "")
    total = sum(np.exp(spans[text] - spans[texts[0]]) for text in texts) + np.exp(odds)
    assert ranking.probabilities()[ranking.spans[0]] == pytest.approx(1 / total)


# Scores


@pytest.mark.parametrize(
    ("prediction", "golds", "version_1", "version_2"),
    [
        ("The  Cat's hat!", ["dog", "cats hat"], (1, 1), (1, 1)),
        ("b b c", ["b d"], (0, 0.4), (0, 0.4)),
        ("the", ["."], (1, 0), (1, 1)),
        ("", [".", "dog"], (1, 0), (0, 0)),
    ],
)
def test_the_two_scripts_differ_only_on_empty_answers(prediction, golds, version_1, version_2):
    assert [squad_metrics.score(prediction, golds, v2) for v2 in (False, True)] == [version_1, version_2]


def perturbed_answers(shared):
    """By question id: the gold answers, a span in or around one of them, and null odds."""
    chance, golds, spans, odds = random.Random(0), {}, {}, {}
    for question in squad.read_file(shared / "data/squad/dev-v2.0-part.json")[::3]:
        name, answer = question["id"], (question["answers"] or [{"text": "x" * 20, "answer_start": 5}])[-1]
        start = max(0, answer["answer_start"] - chance.choice([0, 0, 4, 15]))
        span = question["context"][start : answer["answer_start"] + len(answer["text"]) + chance.choice([0, 0, 1, 9])]
        if squad_metrics.squad_text(span):  # the official search for a threshold takes any span for an answer
            golds[name] = [gold["text"] for gold in question["answers"]]
            spans[name] = chance.choice([span, span.upper(), f"The {span}."])
            odds[name] = chance.gauss(1 if golds[name] else 4, 2)
    return golds, spans, odds


def test_scores_and_the_best_threshold_are_those_of_the_official_script(shared):
    golds, spans, odds = (list(column.values()) for column in perturbed_answers(shared))
    threshold = squad_metrics.best_threshold(spans, odds, golds)
    predictions = [span if odd <= threshold else "" for span, odd in zip(spans, odds, strict=True)]
    # From `squad_evaluate` of transformers 4.57.1, a port of the official script that later releases dropped. It was
    # given the spans and the odds, and scored them at the `best_f1_thresh` that it found itself.
    expected = {
        "exact_match": 0.57699901,
        "f1": 0.71685752,
        "has_answer_exact_match": 0.3299389,
        "has_answer_f1": 0.61848608,
        "no_answer_exact_match": 0.80938697,
        "no_answer_f1": 0.80938697,
    }
    assert squad_metrics.summarize(predictions, golds, version_2=True) == pytest.approx(expected, abs=1e-7)


def test_no_threshold_beats_the_tuned_one_even_with_equal_odds():
    rows = [row("b c d", "b c d" if number % 3 else "") for number in range(60)]
    examples = V2.featurize_labelled(rows, TOKENIZER, training=False)
    predictions = {"logits": noise(examples)["logits"].round()}
    predictions["logits"][:, 0] += 4
    predictions["logits"][::3, 0] += 3

    def f1(task):
        return task.evaluator.metrics(rows, examples, predictions)["f1"]

    best = max(f1(dataclasses.replace(V2, null_score_diff_threshold=threshold)) for threshold in range(-15, 25))
    assert f1(V2.replace(**V2.evaluator.best_thresholds(rows, examples, predictions))) == pytest.approx(best)
    assert best > f1(V2)


# The network

ROWS = [row(LETTERS, "k l"), row("good", "good"), row("b", "", question="c"), row("the film", "film"), row("c", "c")]


@pytest.fixture(scope="module")
def model():
    return toys.model(V2)


def loss_gradients_and_logits(model, pack, static):
    examples = V2.featurize_labelled(ROWS, TOKENIZER, training=True)
    batch = Packer(examples, pack).batch(tf.range(len(examples)), static)
    assert (len(batch["starts"]) < len(examples)) == pack
    batch = {name: tf.concat([values, 0 * values[:1]], axis=0) for name, values in batch.items()}  # a filler row
    variables = [variable.value for variable in model.variables.values()]
    with tf.GradientTape() as tape:
        outputs = model.network.forward(batch)
        loss = model.network.loss_sums(batch, outputs)[V2.name] / model.network.loss_counts(batch)[V2.name]
    gradients = np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in tape.gradient(loss, variables)])
    ids = batch["example_ids"].numpy()
    return (
        float(loss),
        gradients,
        model.network.predictions(batch, outputs)["logits"].numpy()[ids > 0][ids[ids > 0].argsort()],
    )


@pytest.mark.parametrize("static", [False, True])
def test_packing_changes_neither_loss_nor_gradients_nor_logits(model, static):
    packed, padded = loss_gradients_and_logits(model, True, static), loss_gradients_and_logits(model, False, False)
    for one, other in zip(packed, padded, strict=True):
        assert_allclose(one, other, atol=1e-5)
    assert np.abs(padded[1]).max() > 0.01


def test_transformers_opens_the_folder_and_gives_the_same_logits_and_loss(model, oracle, tmp_path):
    model.save(tmp_path)
    examples = V2.featurize_labelled(ROWS, TOKENIZER, training=True)
    batch = Packer(examples, pack=False).batch(tf.range(len(examples)))
    inputs = {name: batch[name].numpy() for name in ("input_ids", "input_mask", "segment_ids")}
    theirs = oracle("forward", model=tmp_path, architecture="BertForQuestionAnswering", inputs=inputs)
    assert theirs["problems"] == []

    loss, _, logits = loss_gradients_and_logits(model, pack=True, static=False)
    real, served, terms = inputs["input_mask"] > 0, model.network.serve(inputs), []
    for side, name in enumerate(("start_logits", "end_logits")):
        expected = np.array(theirs[name])
        assert_allclose(logits[:, :, side][real], expected[real], atol=1e-4)
        assert_allclose(served[name].numpy()[real], expected[real], atol=1e-4)
        targets = expected[np.arange(len(examples)), examples.fields["answer_positions"][:, side]]
        terms.append(np.log((np.exp(expected) * real).sum(axis=1)) - targets)
    assert loss == pytest.approx(np.mean(terms), abs=1e-4)


def test_the_folder_keeps_the_settings_and_one_from_elsewhere_is_recognised(model, tmp_path):
    model.save(tmp_path)
    assert task_of(resolve(tmp_path)) == V2
    assert json.loads((tmp_path / "bert_tf.json").read_text())["doc_stride"] == 5
    (tmp_path / "bert_tf.json").unlink()
    assert task_of(resolve(tmp_path)) == QuestionAnswering(max_seq_length=toys.CONFIG.max_position_embeddings)
