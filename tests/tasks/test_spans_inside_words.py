"""Spans that begin or end inside a word: in scripts without spaces, and in words such as Berlins."""

import json
import random
import re
import time

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.datasets.readers import reader_for
from bert_tf.data.tables.options import TableOptions
from bert_tf.distillation import augmenting
from bert_tf.distillation.teacher import soft_targets_for
from bert_tf.tasks.examples import Splits
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.registry import task_of
from bert_tf.tasks.tagging import tag_words
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import WordPieceTokenizer
from bert_tf.training.evaluation_sets import EvaluationSets
from tests import toys
from tests.conftest import FIXTURES

WORDPIECE = WordPieceTokenizer(toys.VOCABULARY)
MARKED = {
    "Japanese": [
        "きのう[ケン|PER]が[パリ|LOC]へ行きました。",
        "[さくら|PER][ローマ|LOC]に2回、[NHK|ORG]へ",
        "あ\nい\n昨日[山田ゆい|PER]が",
    ],
    "Korean": ["어제 [철수|PER]가 [서울 시청|LOC]에서 산다."],
    "Thai": ["[สมชาย|PER]อยู่ที่[เชียงใหม่|LOC]ครับ", "ไป[ก|X]ับ"],
    "Khmer": ["ខ្ញុំរស់នៅ[ភ្នំពេញ|LOC]។"],
    "Arabic": ["ذهب و[أحمد|PER] ل[لندن|LOC]"],
    "German": ["[Berlin|LOC]s Mauer, das [Oslo|LOC][Hotel|ORG]zimmer", "Das [Cafe\u0301|ORG]s und 10[km|UNIT]"],
}


def with_spans(marked):
    """From a text such as "[Ann|PER] left"."""
    text, spans = "", []
    for plain, name, label in re.findall(r"([^[]*)(?:\[(.+?)\|(.+?)])?", marked):
        text += plain + name
        spans += [[len(text) - len(name), len(text), label]] if name else []
    return {"text": text, "label": spans}


@pytest.fixture
def read(saved):
    return lambda *marked: read_file(saved("a.jsonl", list(map(with_spans, marked))))


def read_file(path):
    return reader_for(Tagging, TableOptions()).read_file(path, True)


@pytest.fixture(scope="module", params=["wordpiece", "byte_pairs", "sentence_pieces"])
def tokenizer(request):
    return WORDPIECE if request.param == "wordpiece" else resolve(FIXTURES / "models-v1" / request.param).tokenizer


def perfect(labelled):
    """The predictions of a model that has learned its targets."""
    return {"best": [np.maximum(targets - 1, 0) for targets in labelled.split("targets")]}


def spans_of(answer):
    return [[entity["start"], entity["end"], entity["label"]] for entity in answer["entities"]]


def tokens(task, text, tokenizer):
    return [tokenizer.vocabulary[index] for index in task.featurize([{"text": text}], tokenizer).tokens["input_ids"]]


@pytest.mark.parametrize("language", MARKED)
def test_a_model_that_learns_its_targets_gives_each_span_from_raw_text(read, tokenizer, said, language):
    rows, given = read(*MARKED[language]), list(map(with_spans, MARKED[language]))
    trained = toys.task_for(Tagging, rows, max_seq_length=12)
    task = task_of(toys.stored(json.loads(json.dumps(trained.settings()))))
    labelled = trained.featurize_labelled(rows, tokenizer, training=True)
    raw = task.featurize([{"text": row["text"]} for row in given], tokenizer)
    assert raw.tokens["input_ids"].tolist() == labelled.tokens["input_ids"].tolist()
    assert list(map(spans_of, task.decode(raw, perfect(labelled), tokenizer))) == [row["label"] for row in given]
    assert task.evaluator.metrics(rows, labelled, perfect(labelled))["f1"] == 1
    assert "WARNING" not in said() and trained.settings()["task"] == "tagging+cuts"


def test_a_cut_is_made_in_new_names_too_and_other_words_keep_their_tokens(read):
    task = toys.task_for(Tagging, read("[Berlin|LOC]s Mauer was the film"))
    tokenizer = WordPieceTokenizer([*toys.VOCABULARY, "hamburg", "hamburgs", "was"])
    assert tokens(task, "Hamburgs film was", tokenizer) == ["[CLS]", "hamburg", "##s", "film", "was", "[SEP]"]
    assert "erlin" not in json.dumps(task.settings())


def test_characters_get_the_pieces_from_inside_a_word(read):
    tokenizer = WordPieceTokenizer([*toys.VOCABULARY, "서", "울", "##울", "##에", "가", "に"], do_lower_case=False)
    task = toys.task_for(Tagging, read(*MARKED["Korean"]))
    assert tokens(task, "서울에 서가 南に", tokenizer)[1:-1] == ["서", "##울", "##에", "서", "가", "南", "に"]


@pytest.mark.parametrize("name", ["byte_pairs", "sentence_pieces"])
def test_a_cut_puts_no_space_into_the_tokens(read, name):
    tokenizer = resolve(FIXTURES / "models-v1" / name).tokenizer
    ids = toys.task_for(Tagging, read("the [fil|X]m")).featurize([{"text": "the film"}], tokenizer).tokens["input_ids"]
    assert "".join(map(tokenizer.readable, ids[1:-1])) == " the film"


def test_a_dev_span_is_scored_as_given_and_does_not_change_the_words(read):
    task = toys.task_for(Tagging, read("[Oslo|LOC] is good"))
    assert task.settings()["task"] == "tagging"
    rows = read("[Berlin|LOC]s and [Oslo|LOC]")
    labelled = task.featurize_labelled(rows, WORDPIECE, training=False)
    assert spans_of(task.decode(labelled, perfect(labelled), WORDPIECE)[0]) == [[0, 7, "LOC"], [12, 16, "LOC"]]
    assert task.evaluator.metrics(rows, labelled, perfect(labelled))["f1"] == 0.5
    assert task.evaluator.reports(rows, labelled, perfect(labelled))["dev_predictions.conll"].startswith(
        "Berlin B-LOC B-LOC\ns O I-LOC\n"
    )


def test_spaces_that_training_tags_are_words_in_raw_text_too(saved, tokenizer):
    rows = read_file(saved("a.tsv", "민\tB-PS\n는\tO\n \tO\n서\tB-LC\n \tI-LC\n청\tI-LC\n"))
    task = toys.task_for(Tagging, rows)
    labelled, raw = task.featurize_labelled(rows, tokenizer, True), task.featurize([{"text": "민는 서 청"}], tokenizer)
    assert raw.tokens["input_ids"].tolist() == labelled.tokens["input_ids"].tolist()
    (answer,) = task.decode(raw, perfect(labelled), tokenizer)
    assert (answer["words"], spans_of(answer)) == (rows[0]["words"], [[0, 1, "PS"], [3, 6, "LC"]])


def test_a_tagger_from_before_cuts_splits_as_it_did():
    stored = {"task": "tagging", "labels": ["O", "B-X"]}
    for settings, words in (({}, ["서울에", "パリへ"]), ({"by_character": True}, list("서울에パリへ"))):
        examples = task_of(toys.stored(stored | settings)).featurize([{"text": "서울에 パリへ"}], WORDPIECE)
        assert examples.metadata[0].sentence.words == words


def test_a_student_is_taught_on_the_tokens_that_it_will_see_in_raw_text(read):
    teacher = toys.task_for(Tagging, rows := read("[Berlin|LOC]s film"))
    (question,) = (targets := soft_targets_for(teacher, "toy")).inputs(rows, WORDPIECE)
    student = toys.task_for(Tagging, [question | {"tags": ["B-LOC", "O", "O"]}], **targets.shared_settings())
    taught, raw = (student.featurize([row], WORDPIECE).fingerprint() for row in (question, {"text": "Berlins film"}))
    assert taught == raw and targets.from_label(rows[0]).argmax(1).tolist() == [1, 0, 0]
    (copies,) = augmenting.copies([question], 9, seed=0)
    assert copies and all(copy["text"] == "{}{} {}".format(*copy["words"]) for copy in copies)


@pytest.mark.parametrize(("tags", "is_scored"), [("O O", False), ("_ _", False), ("B-PER O", True)])
def test_placeholder_tags_in_a_test_file_are_not_scored(tags, is_scored):
    rows = [{"words": ["Ann", "left"], "tags": tags.split()}]
    sets = EvaluationSets(Tagging(labels=("O", "B-PER")), Splits(None, {}, {"": rows}), toys.start(), 8, 8)
    assert bool(sets.test[""].labelled) == is_scored


@pytest.mark.parametrize(
    ("context", "prediction", "gold", "exact", "f1"),
    [
        ("เมืองเชียงใหม่", "เมืองเชียงใหม่", "เชียงใหม่", 0, 2 * 9 / (14 + 9)),
        ("田中は東京都庁のパリへ", "パリへ", "パリ", 0, 2 * 2 / (3 + 2)),
        ("きのうパリへ", "「パリ」", "パリ", 1, 1),
        ("수아는 2020년 서울에서 산다", "2020년 서울에서", "2020년 서울", 0, 2 * 4 / (6 + 4)),
        ("The city that they call パリ in Japan", "パリへ", "パリ", 0, 0),
    ],
)
def test_answers_in_a_script_without_spaces_get_credit_by_character(context, prediction, gold, exact, f1):
    english = "A passage in English, with many more words than the other one has characters in it, and then some more."
    for passages in ([context], [context, english]):
        rules = squad_metrics.rules_for(passages)
        assert squad_metrics.score(prediction, [gold], False, rules[0]) == pytest.approx((exact, f1))
    assert rules[1] is squad_metrics.Rules.SQUAD


def test_chinese_that_quotes_kana_keeps_cmrcs_rules():
    passages = ["这是一部很受欢迎的日本动画作品。" * 9, "原名是ナルト。"]
    assert squad_metrics.rules_for(passages) == [squad_metrics.Rules.CMRC] * 2


def test_the_work_for_a_window_does_not_grow_with_the_text(monkeypatch):
    """It counts the words whose window is looked up, which was once every word for every window."""
    looked_up, best_windows = [], tag_words.best_windows

    class Counting(np.ndarray):
        def __eq__(self, other):
            looked_up.append(self.size)
            return np.asarray(self) == other

    monkeypatch.setattr(tag_words, "best_windows", lambda ranges: best_windows(ranges).view(Counting))
    text = " ".join(random.Random(0).choices(["the", "film", "xyz", "!"], k=2000))
    examples = Tagging(labels=("O", "B-X"), max_seq_length=16).featurize([{"text": text}], WORDPIECE)
    assert sum(len(window.positions) for window in examples.metadata) == 2000
    assert 2000 <= sum(looked_up) <= 3 * 2000


@pytest.mark.parametrize("name", ["tagging", "question_answering"])
def test_a_text_that_is_16_times_as_long_takes_far_less_than_256_times_the_time(saved, name):
    def seconds(count):
        text = "".join(random.Random(0).choices(["Berlins ", "パリへ、😀! "], k=count))
        began = time.process_time()
        if name == "tagging":
            spans = [{"start": at, "end": at + 2, "label": "X", "text": text[at : at + 2]} for at in range(0, count, 8)]
            rows = read_file(saved("a.jsonl", [{"text": text, "entities": spans}]))
            task = toys.task_for(Tagging, rows, max_seq_length=32)
            examples = task.featurize_labelled(rows, WORDPIECE, training=True)
            task.evaluator.metrics(rows, examples, perfect(examples))
        else:
            task, rows = QuestionAnswering(max_seq_length=32), [{"question": "a", "context": text, "answer": "パリ"}]
            examples = task.featurize_labelled(rows, WORDPIECE, training=False)
            task.evaluator.metrics(
                rows, examples, {"logits": np.random.default_rng(0).normal(size=(len(examples), 32, 2))}
            )
        return time.process_time() - began

    assert seconds(16 * 150) < 80 * max(seconds(150), 0.01)


@pytest.mark.slow
def test_the_command_learns_such_spans_and_its_onnx_export_gives_them(cli, saved, tmp_path):
    names = [("ケン", "パリ"), ("パリ", "ケン"), ("リン", "ローマ"), ("ローマ", "リン")]
    label = {"ケン": "PER", "リン": "PER", "パリ": "LOC", "ローマ": "LOC"}
    given = [with_spans(f"[{a}|{label[a]}]と[{b}|{label[b]}]へ [Oslo|LOC]s") for a, b in names]
    vocabulary = [*toys.VOCABULARY, *(start + letter for start in ("", "##") for letter in "ケンハリローマとへ")]
    flags = toys.write_model_files(tmp_path, vocab_size=len(vocabulary), num_hidden_layers=1, hidden_dropout_prob=0)
    saved("vocab.txt", "\n".join(vocabulary) + "\n")
    data, run = saved("a.jsonl", given), tmp_path / "run"
    flags |= {"learning_rate": 0.02, "num_train_steps": 80, "eval_steps": 80, "max_seq_length": 24}
    cli("tag", train_file=data, dev_file=data, test_file=data, output_dir=run, **flags)
    assert toys.eval_results(run)["eval_f1"] == 1
    assert "Oslo B-LOC B-LOC\ns O O\n" in (run / "test_predictions.conll").read_text("utf-8")
    cli("export", model=run, format="onnx", output_dir=tmp_path / "onnx")
    for model in (run, tmp_path / "onnx"):
        answers = bert_tf.load(model).predict([row["text"] for row in given])
        assert list(map(spans_of, answers)) == [row["label"] for row in given]
