"""The export of a model that reads in windows reads the whole text, and answers as the model does."""

import dataclasses
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from scipy import special

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.export import litert, onnx, saved_model
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification import windows
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from run_scripts.cli import main
from tests import toys
from tests.conftest import ROOT
from tests.export.test_onnx_model import FAMILIES, MODELS, assert_alike
from tests.export.test_saved_model import graph_tokenizer as graph_tokenizer
from tests.export.test_saved_model import scores
from tests.server.conftest import serving as serving
from tests.test_project import run_without_tensorflow

STORED = MODELS / "windows"  # classes, calibrated, in windows of 10 tokens
CASE = json.loads((MODELS / "windows.json").read_text("utf-8"))  # what release 0.1.0 answered


def text(length):
    return " ".join(np.random.default_rng(length).choice(list("abcdefghijklmnopqrstuvwxyz"), length))


TEXTS = [text(length) for length in (30, 0, 3, 75, 9)]
PAIRS = [{"text": text(a), "text_pair": text(b)} for a, b in ((60, 2), (1, 1), (20, 41), (3, 4), (15, 15))]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    assert main(["export", f"--model={STORED}", "--format=onnx", f"--output_dir={folder}"]) == 0
    return folder


def test_onnx_gives_the_stored_answers_and_their_scores_without_tensorflow(export, saved, tmp_path):
    texts = [row["text"] if isinstance(row, dict) else row for row in CASE["rows"]]
    rows = [{"text": own, "label": answer["label"]} for own, answer in zip(texts, CASE["answers"], strict=True)]
    dev = saved("dev.jsonl", rows)
    script = f"""
from run_scripts.cli import main
assert main(["predict", "--model={export}", "--input_file={dev}", "--output_file={tmp_path}/answers.jsonl"]) == 0
assert main(["evaluate", "--model={export}", "--input_file={dev}", "--output_dir={tmp_path}/scores"]) == 0
"""
    run_without_tensorflow(ROOT, "-c", script)
    answers = map(json.loads, (tmp_path / "answers.jsonl").read_text("utf-8").splitlines())
    assert_allclose(scores(answers), scores(CASE["answers"]), atol=1e-5)
    assert toys.eval_results(tmp_path / "scores")["eval_accuracy"] == 1


def test_a_server_gives_the_stored_answers(export, serving):
    server = serving(export)
    status, answers = server.read(server.send("/predict", {"inputs": CASE["rows"]}))
    assert status == 200
    assert_allclose(scores(answers), scores(CASE["answers"]), atol=1e-5)


def test_the_first_release_does_not_know_the_exports_task(export):
    """It would put a text's windows in one row. It took only these endings off a name, and refused any other."""
    name = json.loads((export / "bert_tf.json").read_bytes())["task"]
    assert "+" in re.sub(r"\+(windows|dense|prompt)$", "", name)


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        (Classification(labels=("x", "y", "z"), pairs=True, temperature=2.5, layers=(-1,)), PAIRS),
        (MultiLabel(labels=("x", "y"), pairs=False), TEXTS),
        (Regression(pairs=False), TEXTS),
    ],
    ids=["calibrated pairs on a mean", "several labels", "numbers"],
)
def test_onnx_and_the_text_signature_answer_as_the_model_over_sections(
    task, rows, graph_tokenizer, tmp_path, monkeypatch
):
    monkeypatch.setattr(windows, "_SECTION_TOKENS", 40)
    model = toys.model(task.replace(max_seq_length=13, long_text="windows"), num_hidden_layers=1)
    expected = Predictor(model).predict(rows)
    (folder := tmp_path / "onnx").mkdir()
    onnx.write(model, str(folder))
    assert_alike(bert_tf.load(folder).predict(rows), expected)

    saved_model.write(model, str(tmp_path / "saved"), text_signature=True)
    served = tf.saved_model.load(str(tmp_path / "saved"))
    columns = {name: [row[name] for row in rows] for name in rows[0]} if task.pairs else {"text": rows}
    outputs = served.signatures["serving_text"](**columns)
    if task.name == "regression":
        assert_allclose(outputs["value"], [answer["value"] for answer in expected], atol=1e-5)
    else:
        assert_allclose(outputs["probabilities"], scores(expected), atol=1e-5)
    empty = served.signatures["serving_text"](**{name: tf.constant([], tf.string) for name in columns})
    assert all(len(values) == 0 for values in empty.values())


@pytest.mark.parametrize("pairs", [False, True])
def test_the_graph_makes_the_windows_that_training_makes(graph_tokenizer, pairs):
    from bert_tf.export import graph_windows

    tokenizer = toys.start().tokenizer
    task = Regression(pairs=pairs, max_seq_length=24, long_text="windows")
    rows = [{"text": text(n), "text_pair": text(n * 7 % 50) if pairs else None} for n in range(150)]
    columns = [tf.constant([row[name] for row in rows]) for name in task.row_format.fields]
    inputs, owners = graph_windows.encode(graph_tokenizer(tokenizer), columns, 24)
    expected, expected_owners = task.linear_problem.sequences(rows, tokenizer)
    assert owners.numpy().tolist() == expected_owners.tolist()
    for name, values in expected.tokens.items():
        assert inputs[name][inputs["input_mask"] > 0].numpy().tolist() == values.tolist()


def test_the_rule_in_the_docs_gives_the_stored_answers_from_litert(cli, tmp_path):
    assert "one window for each row" in cli("export", model=STORED, format="litert", output_dir=tmp_path).err
    code = re.search(r"def document_logits.*?(?=```)", (ROOT / "docs/guides/export.md").read_text("utf-8"), re.DOTALL)[
        0
    ]
    exec(code, names := {"np": np})
    tokenizer, settings = (
        bert_tf.Tokenizer.from_pretrained(tmp_path),
        json.loads((tmp_path / "bert_tf.json").read_bytes()),
    )
    texts = [row["text"] if isinstance(row, dict) else row for row in CASE["rows"]]
    logits = [names["document_logits"](own, tokenizer, settings, litert.load(str(tmp_path))) for own in texts]
    assert_allclose(special.softmax(logits, 1), scores(CASE["answers"]), atol=1e-5)


def test_a_model_of_another_family_exports_as_int8_and_is_scored_on_whole_texts(cli, saved, tmp_path):
    start = resolve(FAMILIES / "xlm-roberta")
    task = Classification(labels=("x", "y"), pairs=True, max_seq_length=16, layers=(-1,))
    start = dataclasses.replace(start, settings={})
    model = Model.to_train(task.replace(long_text="windows"), start, devices.for_serving(), 0)
    model.variables["classifier.kernel"].assign(np.random.default_rng(0).normal(size=(start.config.hidden_size, 2)))
    model.save(tmp_path / "model")
    expected = Predictor(model).predict(PAIRS)
    dev = saved("dev.jsonl", [row | {"label": answer["label"]} for row, answer in zip(PAIRS, expected, strict=True)])
    log = cli(
        "export", "--int8", model=tmp_path / "model", format="onnx", output_dir=tmp_path / "out", dev_file=dev
    ).err
    assert "1.0000 before the export, 1.0000 after" in log
    assert_allclose(scores(bert_tf.load(tmp_path / "out").predict(PAIRS)), scores(expected), atol=0.02)


def test_only_long_text_cut_gives_an_export_that_reads_the_first_window(cli, tmp_path):
    flags = {"model": STORED, "format": "google", "output_dir": tmp_path / "out"}
    assert "would read only the first" in cli("export", status=2, **flags).err
    cli("export", long_text="cut", **flags)
    whole, first = bert_tf.load(tmp_path / "out").predict([long := text(30), long[:15]])
    assert whole["truncated"] and whole["scores"] == pytest.approx(first["scores"], abs=1e-5)
