"""Chinese: whole-word masking, and CMRC's and DRCD's files and scores."""

import dataclasses
import hashlib
import importlib.metadata
import itertools
import json
import logging
import sys

import numpy as np
import pytest

from bert_tf.data.datasets import squad
from bert_tf.data.records.manifest import read_manifest
from bert_tf.errors import InputError
from bert_tf.tasks.question_answering import squad_metrics
from bert_tf.text.tokenizer import WordPieceTokenizer
from data_prep.corpus import words
from tests.data_prep.corpus.test_prepare import read
from tests.tasks.test_question_answering import TOKENIZER, V1, pointing, row

# Whole-word masking

# No token is in two words, so an id tells which word it is from.
SENTENCES = [
    ["我们", "在", "南京", "学习", "playing", "模型", "。"],
    ["今天", "他", "穿", "T恤", "去", "图书馆", "，", "很", "高兴", "！"],
]
CHARACTERS = sorted(set("".join(itertools.chain(*SENTENCES)).lower()))
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "play", "##ing", *CHARACTERS]
PIECES = WordPieceTokenizer(VOCABULARY)


def corpus(space=""):
    return "\n\n".join(["\n".join(space.join(sentence) for sentence in SENTENCES * 6)] * 3)


@pytest.fixture
def prepare(cli, tmp_path):
    """Returns the records' path, and what the command said."""
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY), "utf-8")
    numbers = itertools.count()

    def run(text, **flags):
        (tmp_path / "text.txt").write_text(text, "utf-8")
        path = tmp_path / f"{next(numbers)}.tfrecord"
        defaults = {"vocab_file": tmp_path / "vocab.txt", "num_workers": 1, "do_whole_word_mask": True}
        return path, cli("prepare", input_file=tmp_path / "text.txt", output_file=path, **defaults | flags).err

    return run


def shares_masked_together(batch):
    """For each pair of neighbouring ids: of the times that the first is to be predicted, how often both are."""
    text, chosen = batch["text"], batch["chosen"]
    first = chosen[:, :-1] & (text[:, 1:] != PIECES.sep_id)
    pairs, both = np.stack([text[:, :-1][first], text[:, 1:][first]], 1), chosen[:, 1:][first]
    return {tuple(pair): both[(pairs == pair).all(1)].mean() for pair in np.unique(pairs, axis=0).tolist()}


@pytest.mark.parametrize(("space", "segmenter"), [("", "jieba"), (" ", "spaces")])
def test_all_characters_of_a_word_are_masked_or_none_and_the_ids_are_unchanged(prepare, space, segmenter):
    path, said = prepare(corpus(space), dupe_factor=30)
    assert f"Detected --segmenter={segmenter}" in said and "warning" not in said
    whole, plain = read(path), read(prepare(corpus(), dupe_factor=30, do_whole_word_mask=False)[0])
    assert np.array_equal(whole["text"], plain["text"])
    assert whole["chosen"].sum() == pytest.approx(plain["chosen"].sum(), rel=0.01)

    inside = {pair for word in itertools.chain(*SENTENCES) for pair in itertools.pairwise(PIECES.ids(word))}
    assert {pair for pair, share in shares_masked_together(whole).items() if share > 0.5} == inside
    assert max(shares_masked_together(plain).values()) < 0.5
    for first, second in inside:
        here = (whole["text"][:, :-1] == first) & (whole["text"][:, 1:] == second)
        assert np.array_equal(whole["chosen"][:, :-1][here], whole["chosen"][:, 1:][here])

    settings = read_manifest(path).settings
    version = f"rjieba {importlib.metadata.version('rjieba')}" if segmenter == "jieba" else None
    assert (settings["segmenter"], settings.get("segmenter_version")) == (segmenter, version)


def test_borrowed_text_keeps_its_words_and_workers_give_the_same_bytes(prepare, monkeypatch):
    monkeypatch.setattr("data_prep.corpus.shards.SHARD_BYTES", 100)  # a document a shard, so each random B is borrowed
    text = corpus().replace("我们", "\u200b\n我们", 1).replace("今天", "", 1)  # no two documents line up
    path, _ = prepare(text)
    assert shares_masked_together(read(path))[tuple(PIECES.ids("南京"))] == 1
    assert prepare(text, num_workers=2)[0].read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("sentences", "segmenter", "expected"),
    [
        (["南京", "南", "京"], "jieba", [0, 1, 0, 0]),  # a word ends with its sentence
        (["\u200b", "β㐀 南京"], "jieba", [0, 0, 0, 1]),  # after dropped characters and [UNK]
        (["南京 在南 京"], "spaces", [0, 1, 0, 1, 0]),
        (["南京，我们 a.i"], "spaces", [0, 1, 0, 0, 1, 0, 0, 0]),
        (["playing a"], "jieba", [0, 0, 0]),
        (["\u200b"], "jieba", []),
    ],
)
def test_where_words_go_on(sentences, segmenter, expected):
    assert words.continues_chinese_word(sentences, PIECES, segmenter).tolist() == expected


ENGLISH = "\n\n".join(["playing a play in a play\n" * 20 + "play 南京"] * 3)


@pytest.mark.parametrize(
    ("text", "whole", "digest"),
    [(ENGLISH, True, "217b32503d2c892b"), (corpus(), False, "6c7c15570bb639d1")],
    ids=["English", "Chinese"],
)
def test_other_records_need_no_segmenter_and_keep_their_bytes(prepare, monkeypatch, text, whole, digest):
    """The digests are of records from before there was a segmenter."""
    monkeypatch.setitem(sys.modules, "rjieba", None)  # importing it fails
    path, said = prepare(text, do_whole_word_mask=whole)
    assert hashlib.sha256(path.read_bytes()).hexdigest()[:16] == digest
    assert "segmenter" not in read_manifest(path).settings
    assert ("few Chinese characters (6)" in said) == whole


def test_the_flag_overrules_detection_and_a_doubtful_choice_is_named(prepare):
    path, said = prepare(ENGLISH, segmenter="jieba", dupe_factor=30)
    assert "Using --segmenter=jieba" in said and shares_masked_together(read(path))[tuple(PIECES.ids("南京"))] == 1
    assert "whole clauses count as words" in prepare(corpus(), segmenter="spaces", status=2)[1]
    assert "Add --do_whole_word_mask" in prepare(corpus(), segmenter="jieba", do_whole_word_mask=False, status=2)[1]


def test_one_unsegmented_shard_anywhere_calls_for_jieba():
    assert words.choose_segmenter([ENGLISH, corpus(" "), ENGLISH], None) == "spaces"
    assert words.choose_segmenter([ENGLISH, corpus(" "), corpus()], None) == "jieba"


# Questions


def saved(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return path


def test_cmrcs_original_layout_and_drcds_give_the_same_rows(tmp_path):
    context, question = "1912年他到南京，南京很冷。", "他到哪裡？"
    answers = [{"text": "南京", "answer_start": 7}, {"text": "1912", "answer_start": 0}]
    cmrc = {"query_id": "Q0", "query_text": question, "answers": ["南京", 1912]}
    drcd = {"id": "Q0", "question": question, "answers": [answer | {"id": "1"} for answer in answers]}
    for content in (
        [{"context_id": "C0", "title": "南京", "context_text": context, "qas": [cmrc]}],
        {"version": "1.3", "data": [{"id": "1", "paragraphs": [{"id": "1-1", "context": context, "qas": [drcd]}]}]},
    ):
        rows = squad.read_file(saved(tmp_path / "a.json", content))
        assert rows == [{"id": "Q0", "question": question, "context": context, "answers": answers}]
    with pytest.raises(InputError, match="question 'Q0' needs the text field 'question'"):
        squad.read_file(saved(tmp_path / "a.json", [{"context_text": context, "qas": [{"query_id": "Q0"}]}]))


def test_cmrcs_dev_set_is_read_whole_and_its_long_answers_are_pointed_out(shared, vocab_files, said):
    rows = squad.read_file(shared / "data/chinese/cmrc2018_dev.json")
    assert len(rows) == 3219 and all(len(one["answers"]) == 3 for one in rows)
    task = dataclasses.replace(V1, max_seq_length=384, doc_stride=128)
    tokenizer = WordPieceTokenizer(vocab_files["chinese"])
    task.featurize_labelled(rows[:400], tokenizer, training=False)
    assert "of the dev answers are longer than --max_answer_length=30" in said()


@pytest.mark.parametrize(
    ("prediction", "golds", "exact", "f1"),
    [
        ("“南京”。", ["南京"], 1, 1),
        ("南京市", ["江苏南京"], 0, 2 * 2 / (3 + 4)),
        ("京南", ["南京"], 0, 2 * 1 / (2 + 2)),  # order counts
        ("南北京", ["南京"], 0, 2 * 1 / (3 + 2)),  # and so does a break
        ("上海", ["南京", "上海市", "海"], 0, 2 * 2 / (2 + 3)),
        ("1912年", ["1913年"], 0, 2 * 1 / (2 + 2)),  # a number is one word
        ("3.5万", ["约3.5万"], 0, 2 * 2 / (2 + 3)),
        ("1,000人", ["1,000"], 0, 2 * 1 / (2 + 1)),
        ("99%", ["99"], 0, 2 * 1 / (2 + 1)),
        ("The Who乐队", ["who乐队"], 0, 2 * 3 / (4 + 3)),  # articles stay
        ("(南京).", ["南京"], 0, 2 * 2 / (5 + 2)),  # and so does most English punctuation
        ("Jean-Luc", ["jeanluc"], 1, 1),
        ("南 京", ["南京"], 0, 1),
        ("", ["南京"], 0, 0),
        ("。", ["，"], 1, 0),
    ],
)
def test_cmrcs_scores_by_hand(prediction, golds, exact, f1):
    assert squad_metrics.score(prediction, golds, False, squad_metrics.Rules.CMRC) == pytest.approx((exact, f1))


def test_the_threshold_is_tuned_on_characters_too():
    # By characters, answering both gains 0.8 + 0.8 and loses 1. By words it gains nothing.
    cases = ["南京市", "南京市", "上海"], [1.0, 1.0, 1.0], [["南京"], ["南京"], []]
    assert (
        squad_metrics.best_threshold(*cases, [squad_metrics.Rules.CMRC] * 3) > 1 > squad_metrics.best_threshold(*cases)
    )


@pytest.mark.parametrize(
    ("context", "f1", "mode"),
    [("a 在南京", 2 * 2 / (2 + 3), "CMRC 2018"), ("a good film 在南京 is a film", 0, "SQuAD")],
)
def test_the_passages_choose_the_scoring_and_the_log_names_it(caplog, context, f1, mode):
    with caplog.at_level(logging.INFO, "bert_tf"):
        examples = V1.featurize_labelled([row(context, "南京")], TOKENIZER, training=False)
    assert f"as {mode}'s script does" in caplog.text and "max_answer_length" not in caplog.text
    assert V1.evaluator.metrics([row(context, "在南京")], examples, pointing(examples))["f1"] == pytest.approx(f1)


def test_the_warning_about_long_answers_gives_their_share_and_a_length_that_fits(caplog):
    rows = [row("他住在南京", answer) for answer in ("南京", "他住", "京", "住在南京")]
    dataclasses.replace(V1, max_answer_length=2).featurize_labelled(rows, TOKENIZER, training=True)
    assert "25% of the training answers" in caplog.text and "--max_answer_length=4 allows" in caplog.text
