"""Which training rows are listed as mislabelled, on vectors whose true labels are known."""

import numpy as np
import pytest

from bert_tf.tasks import linear
from bert_tf.tasks.supervised import LinearProblem
from bert_tf.training import suspects


def clusters(sizes, spread):
    """Each class's vectors lie around a corner of their own."""
    classes = np.repeat(np.arange(len(sizes)), sizes)
    return classes, (np.eye(16)[classes] + np.random.default_rng(0).normal(0, spread, (len(classes), 16))).astype("f")


def found(vectors, targets, link):
    """Returns the suspects by row index, and the probe's predictions."""
    targets, folds = targets.astype(np.float32), np.arange(len(targets)) % 5
    predictions = linear.out_of_sample(vectors - vectors.mean(0), targets, link, 1 / 30, folds)
    problem = LinearProblem(link, "mean", tuple("abcd"[: targets.shape[1]]), None, None)
    rows = [{"text": f"text {index}"} for index in range(len(targets))]
    return {row["row"] - 1: row for row in suspects.find(rows, predictions, targets, problem, vectors)}, predictions


@pytest.mark.parametrize("sizes", [(150, 150, 150, 150), (585, 15)])
def test_rows_that_are_only_hard_or_of_a_rare_class_are_not_listed(sizes):
    classes, vectors = clusters(sizes, spread=0.5)
    listed, predictions = found(vectors, np.eye(len(sizes))[classes], "softmax")
    assert len(listed) <= 0.1 * (predictions.argmax(1) != classes).sum() > 0.5


def test_changed_classes_are_listed_with_their_true_class(monkeypatch):
    monkeypatch.setattr(suspects, "_SIMILARITIES_AT_ONCE", 600)  # two rows at a time
    classes, vectors = clusters((100, 100, 100), spread=0.15)
    classes[[3, 150, 299]] = 1, 2, 0
    listed, _ = found(vectors, np.eye(3)[classes], "softmax")
    assert {index: (row["text"], row["label"], row["suggested"]) for index, row in listed.items()} == {
        3: ("text 3", "b", "a"),
        150: ("text 150", "c", "b"),
        299: ("text 299", "a", "c"),
    }


def test_a_label_that_similar_rows_share_is_not_listed_though_no_line_can_fit_it():
    classes, vectors = clusters((300, 300), spread=0.1)
    vectors[:3], classes[:3] = 1.8 * np.eye(16)[0] - 0.8 * np.eye(16)[1], 1  # far on the first class's side
    listed, predictions = found(vectors, np.eye(2)[classes], "softmax")
    assert predictions[:3, 1].max() < 0.01 and not listed


def test_a_class_of_a_few_rows_is_not_judged():
    classes, vectors = clusters((100, 100), spread=0.1)
    classes[[0, 199]] = 2
    assert not found(vectors, np.eye(3)[classes], "softmax")[0]


def test_a_missing_label_and_an_extra_one_are_listed():
    classes, vectors = clusters((100, 100, 100), spread=0.12)
    targets = np.array([[1, 0], [1, 1], [0, 1]])[classes]
    targets[5], targets[150] = (1, 1), (0, 1)
    listed, _ = found(vectors, targets, "sigmoid")
    assert {index: (row["label"], row["suggested"]) for index, row in listed.items()} == {
        5: (["a", "b"], ["a"]),
        150: (["b"], ["a", "b"]),
    }


def test_a_value_is_listed_only_if_noise_cannot_explain_it():
    _, vectors = clusters((500,), spread=1)
    values = 1000 * vectors[:, :1] + np.random.default_rng(1).normal(0, 200, (500, 1))
    assert len(found(vectors, values, "identity")[0]) <= 1  # two standard deviations would list about 23
    right, values[7] = values[7, 0], 9000
    listed, _ = found(vectors, values, "identity")
    assert list(listed) == [7] and listed[7]["label"] == 9000
    assert listed[7]["suggested"] == pytest.approx(right, abs=600)
