"""Labels that differ by case, width or invisible characters are one class, in every task that has labels."""

import dataclasses

import pytest

import bert_tf
from bert_tf import InputError
from bert_tf.distillation.teacher import soft_targets_for
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.relation.task import Relation
from bert_tf.tasks.retrieval.task import Retrieval
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.labels import label_key
from bert_tf.text.tokenizer import WordPieceTokenizer
from tests import toys
from tests.conftest import FIXTURES

TOKENIZER = WordPieceTokenizer(toys.VOCABULARY)


def rows(*labels):
    return [{"text": "abcdefghij"[number], "label": label} for number, label in enumerate(labels)]


def sentences(*tags):
    return [{"words": ["film"] * len(own.split()), "tags": own.split()} for own in tags]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("good", other) for other in ("GOOD", "ｇｏｏｄ", "go\xadod\u200b", "\ufeffgood", "good\u200e", "Good.")),
        ("very good", "very\xa0 good"),
        ("café", "CAFE\u0301"),
        ("ガス", "ｶﾞｽ"),
        ("\u2764", "\u2764\ufe0f"),
    ],
)
def test_spellings_of_one_class(one, other):
    assert label_key(one) == label_key(other)


@pytest.mark.parametrize(("one", "other"), [("m²", "m2"), ("si", "sí"), ("a b", "ab"), ("C", "C#"), ("1.", "1")])
def test_different_classes(one, other):
    assert label_key(one) != label_key(other)


@pytest.mark.parametrize("kind", [Classification, Relation])
def test_a_class_has_its_commonest_clean_spelling(kind, said):
    train = rows("good", "Good", "Good", "ＧＯＯＤ", "bad\u200b", "bad\u200b", "bad", "\ufeffugly")
    task = toys.task_for(kind, train, class_weights="balanced")
    assert task.labels == ("Good", "bad", "ugly")
    assert task.targets(train).tolist() == [0, 0, 0, 0, 1, 1, 1, 2]
    assert task.class_weights == pytest.approx([8 / 12, 8 / 9, 8 / 3])
    assert "'good' as 'Good'" in said() and "WARNING" not in said()
    assert task.targets(rows("BAD", "gOOd")).tolist() == [1, 0]
    assert toys.task_for(kind, train, class_weights={"BAD": 3}).class_weights == (1, 3, 1)


def test_a_row_that_lists_two_spellings_has_the_label_once():
    train = rows(["air", "Air"], ["air", "SEA"], ["sea"], ["sea"])
    task = toys.task_for(MultiLabel, train, class_weights="balanced")
    assert (task.labels, task.class_weights) == (("air", "sea"), (2 / 2, 1 / 3))
    assert task.targets(train).tolist() == [[1, 0], [1, 1], [0, 1], [0, 1]]


def test_spellings_that_the_user_lists_stay_apart_and_a_third_is_not_guessed_at():
    task = toys.task_for(Classification, rows("a", "A", "b"), labels=("a", "A", "B"))
    assert task.targets(rows("a", "A", "A\u200b", "b")).tolist() == [0, 1, 1, 2]
    with pytest.raises(InputError, match=r"not trained on: \['GOOD'\]"):
        Classification(labels=("good", "Good")).targets(rows("GOOD"))


def test_a_label_of_invisible_characters_is_missing():
    with pytest.raises(InputError, match="Row 2 has the label"):
        toys.task_for(Classification, rows("a", "\u200b", "b"))


def test_a_model_that_has_both_spellings_keeps_them_apart_when_it_is_trained_on():
    start, train = toys.start(), rows("good", "Good", "bad", "bad", "Bad")
    start = dataclasses.replace(start, settings={"labels": ["Good", "good"]})
    assert toys.task_for(Classification, train, start).labels == ("Good", "bad", "good")


def test_evaluation_gives_the_same_scores_in_any_spelling(saved):
    model, texts = bert_tf.load(FIXTURES / "run-v1/run"), ["good film", "bad film", "好", "差"]
    labels = [answer["label"] for answer in model.predict(texts)]
    assert "bad" in labels
    dev = [{"text": text, "label": f"{label.upper()}\u200b"} for text, label in zip(texts, labels, strict=True)]
    assert model.evaluate(dev)["eval_accuracy"] == model.evaluate(saved("dev.jsonl", dev))["eval_accuracy"] == 1


def test_texts_under_two_spellings_are_matches_and_not_negatives():
    task, train = Retrieval(max_seq_length=12), rows("x", "y", "X", "ｙ")
    assert task.featurize_labelled(train, TOKENIZER, training=True).fields["targets"][:, 0].tolist() == [1, 2, 1, 2]
    search = task.featurize_labelled(train, TOKENIZER, training=False).metadata[0]
    assert [sorted(own) for own in search.matches] == [[0, 2], [1, 3], [0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["B-PER I-per O", "b-PER o B-PER\u200b"], ("O", "B-PER", "I-PER")),
        (["b-per i-per o", "b-per o b-per"], ("O", "B-per", "I-per")),
        (["PER-B per-i O", "PER-b O PER-B"], ("O", "PER-B", "PER-I")),
    ],
)
def test_case_makes_no_difference_in_entity_tags(written, labels):
    train = sentences(*written)
    task = toys.task_for(Tagging, train)
    assert task.labels == labels and list(map(len, task.labels_in(train))) == [1, 2]
    targets = task.featurize_labelled(train, TOKENIZER, training=True).tokens["targets"]
    assert targets[targets > 0].tolist() == [2, 3, 1, 2, 1, 2]


def test_a_dev_tag_that_the_model_lacks_still_goes_on_its_entity():
    task = Tagging(labels=("O", "B-PER"))
    assert task.true_tags(sentences("b-per i-per o")) == [["B-PER", "I-PER", "O"]]


def test_parts_of_speech_keep_their_case_and_listed_tags_stay_as_they_are():
    train = sentences("N n v b", "Ｎ v\u200b s N")
    assert toys.task_for(Tagging, train).labels == ("N", "b", "n", "s", "v")
    assert toys.task_for(Tagging, sentences("b m e s")).labels == ("b", "e", "m", "s")
    for tags in ("O B-PER B-per", "o b-per i-per"):
        assert toys.task_for(Tagging, sentences(tags), labels=tags.split()).true_tags(sentences(tags)) == [tags.split()]


def test_a_tag_that_would_mark_no_entity_is_refused_unless_it_is_listed():
    train = sentences("B-PER I-PER O", "B-LOC PER O")
    with pytest.raises(InputError, match=r"\['PER'\], first in sentence 2.*--labels=O,B-LOC,B-PER,I-PER,PER"):
        toys.task_for(Tagging, train)
    assert "PER" in toys.task_for(Tagging, train, labels=("O", "B-LOC", "B-PER", "I-PER", "PER")).labels


def test_a_student_is_taught_a_rows_own_tags_in_any_spelling():
    truth = soft_targets_for(Tagging(labels=("O", "B-PER")), "toy").from_label(sentences("b-per o")[0])
    assert truth.tolist() == [[False, True], [True, False]]
