"""Every task featurizes, decodes and scores in a process that has loaded neither Keras nor TensorFlow."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from bert_tf.tasks.registry import TASKS
from tests.conftest import FIXTURES, ROOT

SCRIPT = """
import pickle, sys
from bert_tf.checkpoints.resolving import resolve
from bert_tf.tasks.supervised import SupervisedTask
from bert_tf.tasks.registry import task_of

results = {}
for name, (folder, rows, predictions) in pickle.load(sys.stdin.buffer).items():
    stored = resolve(folder)
    task, tokenizer, result = task_of(stored), stored.tokenizer, {}
    if name != "language_model":  # which reads only records
        examples = task.featurize(rows, tokenizer)
        result["ids"] = examples.split("input_ids")[0].tolist()
    if name not in ("language_model", "embedding"):  # whose predictions are the answer
        result["answer"] = task.decode(examples, predictions, tokenizer)[0]
    if isinstance(task, SupervisedTask):
        examples = task.featurize_labelled(rows, tokenizer, training=False)
        result["metrics"] = task.evaluator.metrics(rows, examples, predictions)
        task.evaluator.reports(rows, examples, predictions)
    elif name != "replaced_tokens":  # which only predicts
        result["metrics"] = task.metrics({"masked_lm": 2.5}, predictions)
    results[name] = result
pickle.dump((results, {name.split(".")[0] for name in sys.modules}), sys.stdout.buffer)
"""
CLS, SEP, MASK, GOOD, BAD, THE, FILM = 2, 3, 4, 59, 60, 61, 62
TWO = [{"text": "good", "label": "a"}, {"text": "bad", "label": "a"}]
MARKED = "<e1>good</e1> <e2>film</e2>"
SPAN = np.zeros((1, 6, 2))
SPAN[0, 4] = 9  # "film" starts and ends it

# A stored model's name: rows, made-up predictions, and what follows from them by hand. Classes are bad, x and 好.
CASES = {
    "classification": (
        [{"text": "good", "label": "好"}, {"text": "bad", "label": "bad"}],
        {"logits": [[0, 0, 1.0], [0, 1.0, 0]]},
        {"ids": [CLS, GOOD, SEP], "answer": {"label": "好"}, "metrics": {"accuracy": 0.5}},
    ),
    "multi_label": (
        [{"text": "good", "label": ["好"]}],
        {"logits": [[-1.0, 1.0, 1.0]]},
        {"answer": {"labels": ["x", "好"]}, "metrics": {"f1": pytest.approx(2 / 3)}},
    ),
    "regression": (
        [{"text": "good", "text_pair": "film", "label": label} for label in (1, 2, 3)],
        {"logits": [[1.0], [3.0], [2.0]]},
        {"ids": [CLS, GOOD, SEP, FILM, SEP], "answer": {"value": 1}, "metrics": {"pearson": pytest.approx(0.5)}},
    ),
    "relation": (
        [{"text": MARKED, "label": "x"}, {"text": MARKED, "label": "bad"}],
        {"logits": [[0, 1.0, 0], [0, 1.0, 0]]},
        {"answer": {"label": "x"}, "metrics": {"accuracy": 0.5}},
    ),
    "question_answering": (
        [{"question": "good", "context": "bad film", "answers": [{"text": "bad film", "answer_start": 0}]}],
        {"logits": SPAN},
        {
            "ids": [CLS, GOOD, SEP, BAD, FILM, SEP],
            "answer": {"answer": "film", "start": 4},
            "metrics": {"f1": pytest.approx(2 / 3)},
        },
    ),
    "tagging": (
        [{"words": ["the", "film"], "tags": ["B-X", "B-X"]}],
        {"best": [[0, 0, 1, 0]]},
        {"ids": [CLS, THE, FILM, SEP], "answer": {"tags": ["O", "B-X"]}, "metrics": {"precision": 1, "recall": 0.5}},
    ),
    "multiple_choice": (
        [{"context": "the", "choices": ["good", "bad"], "label": label} for label in (0, 1)],
        {"logits": [[0, 1.0], [0, 1.0]]},
        {
            "ids": [CLS, THE, SEP, GOOD, SEP, CLS, THE, SEP, BAD, SEP],
            "answer": {"choice": 1},
            "metrics": {"accuracy": 0.5},
        },
    ),
    "pretraining": (
        [{"text": "the [MASK]"}],
        {"ids": [[FILM]], "scores": [[0.75]], "masked_lm_right": [1], "masked_lm_weights": [4]},
        {
            "ids": [CLS, THE, MASK, SEP],
            "answer": {"masks": [[{"token": "film", "score": 0.75}]]},
            "metrics": {"masked_lm_accuracy": 0.25},
        },
    ),
    "replaced_tokens": (
        [{"text": "a"}],
        {"scores": [[0.5, 0.25, 0.75, 1.0]]},
        {"answer": {"tokens": [{"token": "a", "replaced": 0.25}]}},
    ),
    "language_model": ([], {}, {"metrics": {"loss": 2.5}}),
    "embedding": (  # of "the film", "good" and "bad"
        [{"text": text, "label": label} for text, label in (("the film", "x"), ("good", "x"), ("bad", "y"))],
        {"embedding": [[1.0, 0], [1.0, 1.0], [1.0, 2.0]]},
        {"ids": [CLS, THE, FILM, SEP], "metrics": {"mrr": 0.75}},
    ),
    "knowledge": (TWO, {"logits": [[1.0, 0], [0, 1.0]]}, {"answer": {"label": "a"}, "metrics": {"accuracy": 0.5}}),
    "left_to_right": (TWO, {"logits": [[0, 1.0], [0, 1.0]]}, {"answer": {"label": "b"}, "metrics": {"accuracy": 0}}),
}


@pytest.fixture(scope="module")
def reply():
    folders = {name: FIXTURES / "models-v1" / name for name in CASES}
    folders["replaced_tokens"] = FIXTURES / "families-v1/electra"
    requests = {
        name: (str(folders[name]), rows, {key: np.array(values) for key, values in predictions.items()})
        for name, (rows, predictions, _) in CASES.items()
    }
    done = subprocess.run([sys.executable, "-c", SCRIPT], input=pickle.dumps(requests), capture_output=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def test_neither_was_loaded(reply):
    assert "numpy" in reply[1] and not reply[1] & {"keras", "tensorflow", "jax", "torch"}


@pytest.mark.parametrize("name", dict.fromkeys([*TASKS, *CASES]))
def test_the_results_are_those_worked_out_by_hand(reply, name):
    for part, expected in CASES[name][2].items():
        found = reply[0][name][part]
        assert (found if part == "ids" else {key: found[key] for key in expected}) == expected
