"""An ONNX export as a model: its answers, its kernels, int8, its scores, and what it refuses."""

import collections
import functools
import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import bert_tf
from bert_tf.runtime.onnx_model import like_lengths
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import POOLINGS
from bert_tf.tasks.examples import padded
from run_scripts.cli import main
from tests import toys
from tests.conftest import FIXTURES, ROOT
from tests.test_project import run_without_tensorflow
from tests.test_stored_formats import split_numbers

MODELS, FAMILIES, RELEASED = FIXTURES / "models-v1", FIXTURES / "families-v1", FIXTURES / "onnx-v1"
CASES = json.loads((MODELS / "answers.json").read_text("utf-8"))
TEXTS = ["good", "the film . 好 good bad ? the film the film the film the film", "差 bad film", ""]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(model, *flags):
        folder = tmp_path_factory.mktemp("onnx")
        assert main(["export", f"--model={model}", "--format=onnx", f"--output_dir={folder}", *flags]) == 0
        return folder

    return export


def assert_alike(answers, expected):
    (shape, numbers), (expected_shape, expected_numbers) = split_numbers(answers), split_numbers(expected)
    assert shape == expected_shape and numbers == pytest.approx(expected_numbers, abs=1e-5)


def operations(folder):
    return collections.Counter(node.op_type for node in onnx.load(folder / "model.onnx").graph.node)


@pytest.mark.parametrize(
    "task", ["multi_label", "relation", "question_answering", "tagging", "multiple_choice", "pretraining"]
)
def test_it_gives_the_answers_that_the_model_gave(exported, task):
    assert_alike(bert_tf.load(exported(MODELS / task)).predict(CASES[task]["rows"]), CASES[task]["answers"])


@pytest.mark.parametrize("name", ["mpnet", "modernbert", "electra", "dense"])
def test_other_families_are_fused_and_give_transformers_answers(exported, name):
    stored, folder = json.loads((FAMILIES / "answers.json").read_text("utf-8")), exported(FAMILIES / name)
    model, texts = bert_tf.load(folder / "model.onnx"), stored["texts"]
    answers = model.embed(texts).tolist() if name == "dense" else model.predict(texts)
    answers = [own if name == "dense" else own.get("scores") or own["tokens"] for own in answers]
    assert split_numbers(answers)[1] == pytest.approx(stored[name]["numbers"], abs=1e-5)
    counts, blocks = operations(folder), json.loads((folder / "bert_tf.json").read_bytes())["encoder"]
    assert counts["MultiHeadAttention"] == blocks["num_hidden_layers"] <= counts["Gelu"] + counts["FastGelu"]
    assert not counts.keys() & {"Softmax", "Reciprocal", "Erf"}


def test_without_fusing_it_has_only_standard_operations(exported):
    folder = exported(MODELS / "regression", "--nofuse")
    assert {node.domain for node in onnx.load(folder / "model.onnx").graph.node} == {""}
    assert_alike(bert_tf.load(folder).predict(CASES["regression"]["rows"]), CASES["regression"]["answers"])


def test_the_matrices_bypass_the_converter_even_in_a_loop(exported, monkeypatch):
    from tf2onnx import tfonnx

    convert, ranks = tfonnx.process_tf_graph, set()

    def spy(graph, **options):
        constants = [op.outputs[0] for op in graph.get_operations() if op.type == "Const"]
        ranks.update(own.shape.rank for own in constants if own.dtype.is_floating)
        return convert(graph, **options)

    monkeypatch.setattr(tfonnx, "process_tf_graph", spy)
    folder = exported(MODELS / "language_model")  # ELMo
    assert 1 in ranks and 2 not in ranks
    assert {own.name for own in onnx.load(folder / "model.onnx").graph.input} == set(padded([[1]], [[0]]))


@pytest.mark.parametrize("name", ["pretraining", "shared_blocks", "left_to_right"])
def test_a_mask_of_minus_one_skips_padding_and_0_still_computes_it(exported, name):
    inputs = padded([[2, 7, 3], [2, 8, 9, 6, 3], [2, 3]], [[0] * 3, [0, 0, 0, 1, 1], [0] * 2])
    real, session = inputs["input_mask"] == 1, onnxruntime.InferenceSession(exported(MODELS / name) / "model.onnx")
    names, network = [own.name for own in session.get_outputs()], bert_tf.load(MODELS / name)._model.network
    computed, skipped = (session.run(None, inputs | {"input_mask": np.where(real, 1, np.int32(n))}) for n in (0, -1))
    for output, all_of_it, less in zip(names, computed, skipped, strict=True):
        assert_allclose(all_of_it, network.serve(inputs)[output], atol=1e-4)
        if less.ndim == 3:
            assert_allclose(less[real], all_of_it[real], atol=1e-5)
            assert np.array_equal(less[0, 4], less[0, 2]) and not np.allclose(all_of_it[0, 4], all_of_it[0, 2])


def test_modernberts_dense_layers_skip_padding_too(exported):
    graph = onnx.load(exported(FAMILIES / "modernbert") / "model.onnx").graph
    products = [node for node in graph.node if node.op_type == "MatMul" and "blocks" in node.input[1]]
    padded_ones = {node.input[1].partition("blocks.")[2] for node in products if not node.input[0].startswith("_/")}
    assert len(products) == 8 and padded_ones <= {"1.expand.kernel", "1.contract.kernel"}  # which may read only [CLS]


def test_what_the_first_release_exported_is_a_model_too():
    case = CASES["classification"]
    assert_alike(bert_tf.load(RELEASED / "classification").predict(case["rows"]), case["answers"])
    case = CASES["embedding"]
    assert_allclose(bert_tf.load(RELEASED / "embedding").embed(case["rows"]), case["answers"], atol=1e-5)


def test_every_pooling_is_the_networks(monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.inference.for_any_size", lambda function, free_axes: function)
    model, export = bert_tf.load(MODELS / "embedding"), bert_tf.load(RELEASED / "embedding")
    pooling = "+".join(POOLINGS)
    vectors = export.embed(TEXTS, pooling)
    assert vectors.dtype == np.float32
    assert_allclose(vectors, model.embed(TEXTS, pooling), atol=1e-5)


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        ("tagging", [{"words": ["good", "film"], "tags": ["B-X", "O"]}, {"words": ["the"] * 9, "tags": ["O"] * 9}]),
        (
            "question_answering",
            [{"question": q, "context": "the good film " * n, "answer": "good"} for q, n in (("a", 1), ("b c", 9))],
        ),
        ("multiple_choice", [{"context": "the", "choices": TEXTS[:n], "label": n - 1} for n in (2, 4, 3)]),
    ],
)
def test_it_scores_as_the_model_does_but_has_no_loss(exported, task, rows, monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.inference.for_any_size", lambda function, free_axes: function)
    expected = {name: v for name, v in bert_tf.load(MODELS / task).evaluate(rows).items() if "loss" not in name}
    assert bert_tf.load(exported(MODELS / task)).evaluate(rows) == pytest.approx(expected, abs=1e-5)


def test_the_commands_and_the_library_run_it_without_tensorflow(saved, tmp_path):
    table, model = saved("dev.csv", "text,label\ngood,好\nbad,bad\n"), RELEASED / "classification"
    script = f"""
import bert_tf
from run_scripts.cli import main
assert main(["predict", "--model={model}", "good"]) == 0
assert main(["evaluate", "--model={model}", "--input_file={table}", "--output_dir={tmp_path}"]) == 0
assert main(["features", "--model={RELEASED}/embedding", "--input_file={table}", "--output_file={tmp_path}/v.npy"]) == 0
assert bert_tf.load("{model}").evaluate("{table}")
"""
    assert json.loads(run_without_tensorflow(ROOT, "-c", script))["scores"].keys() == {"bad", "x", "好"}
    assert "eval_accuracy" in toys.eval_results(tmp_path) and (tmp_path / "report.html").exists()
    assert np.load(tmp_path / "v.npy").shape == (2, 12)


def test_int8_is_small_close_scored_and_the_same_whatever_else_is_in_the_batch(cli, saved, tmp_path):
    task = Classification(labels=("no", "yes"), max_seq_length=30, pairs=False)
    shape = {"hidden_size": 96, "intermediate_size": 200, "num_hidden_layers": 1, "vocab_size": 1100}
    model, out = toys.model(task, initializer_range=0.02, **shape), tmp_path / "out"
    model.save(tmp_path / "model")
    answers = bert_tf.load(tmp_path / "model").predict(TEXTS[:3])
    rows = [{"text": text, "label": own["label"]} for text, own in zip(TEXTS, answers, strict=False)]
    rows[0]["label"] = "no" if rows[0]["label"] == "yes" else "yes"

    log = cli(
        "export", "--int8", model=tmp_path / "model", format="onnx", output_dir=out, dev_file=saved("d.jsonl", rows)
    )
    assert "eval_accuracy on 3 rows: 0.6667 before the export, 0.6667 after" in log.err
    assert (out / "model.onnx").stat().st_size < 0.4 * 4 * model.network.count_params()
    together, alone = (bert_tf.load(out, batch_size=size).predict(TEXTS[:3]) for size in (32, 1))
    assert_alike(together, alone)
    assert 0 < np.abs(np.subtract(split_numbers(together)[1], split_numbers(answers)[1])).max() < 0.05


def test_the_score_after_is_the_exports_own_and_a_worse_export_is_not_written(cli, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Classification, "predictions_from_export", lambda _, examples, outputs: {"logits": -outputs["logits"]}
    )
    case = CASES["classification"]
    rows = [
        {"text": row["text"] if isinstance(row, dict) else row, "label": answer["label"]}
        for row, answer in zip(case["rows"], case["answers"], strict=True)
    ]
    flags = {"model": MODELS / "classification", "format": "onnx", "dev_file": saved("dev.jsonl", rows)}
    log = cli("export", output_dir=tmp_path / "out", status=2, **flags).err
    assert not (tmp_path / "out").exists()
    assert "1.0000 before the export, 0.0000 after" in log and "below the model's 95% interval" in log
    assert "no score" in cli("export", "--encoder_only", output_dir=tmp_path / "other", status=2, **flags).err


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda folder: bert_tf.load(folder).embed(["good"]), "--encoder_only"),
        (lambda folder: bert_tf.load(folder).score(["good"], ["bad"]), "the model that it was made from"),
        (lambda folder: bert_tf.load(folder).save(folder / "copy"), "no model folder to save"),
        (lambda folder: bert_tf.load(folder, dtype="bfloat16"), "Drop dtype"),
        (lambda folder: bert_tf.load(folder, max_seq_length=999), "positions"),
        (lambda folder: bert_tf.BertEncoder.from_pretrained(folder), "can only answer"),
        (lambda folder: ((folder / "model.onnx").write_text("cut"), bert_tf.load(folder)), "cannot open"),
        (
            lambda folder: ((folder / "bert_tf.json").write_text('{"format_version": 1}'), bert_tf.load(folder)),
            "export again",
        ),
    ],
)
def test_what_an_export_cannot_do_is_refused(tmp_path, ask, message):
    with pytest.raises(bert_tf.InputError, match=re.escape(message)):
        ask(shutil.copytree(RELEASED / "classification", tmp_path / "export"))


def test_batches_end_at_the_size_the_tokens_or_the_padding():
    assert list(like_lengths([2000, 600, 600, 40, 39, 35, 10, 10, 10, 10], 3, 12)) == [
        *((0, 1), (1, 2), (2, 3)),  # too many tokens
        *((3, 6), (6, 9), (9, 10)),
    ]
    assert list(like_lengths([50, 40, 30, 29], 32, 12)) == [(0, 2), (2, 4)]  # padding of 10 is borne, and 30 is not


def test_rows_are_padded_on_the_right():
    inputs = padded([np.array([7]), np.array([8, 9])], [np.array([0]), np.array([0, 1])])
    assert [own.tolist() for own in inputs.values()] == [[[7, 0], [8, 9]], [[1, 0], [1, 1]], [[0, 0], [0, 1]]]


def test_dev_rows_may_name_a_models_unnamed_labels_but_not_hide_what_an_export_drops(cli, saved, tmp_path):
    toys.model(Classification(labels=("LABEL_0", "LABEL_1"), max_seq_length=20), num_hidden_layers=1).save(
        tmp_path / "m"
    )
    flags = {
        "format": "google",
        "dev_file": saved("dev.csv", "text,label\ngood,x\ngood,bad\n"),
        "output_dir": tmp_path / "o",
    }
    assert "0.5000 before the export, 0.5000 after" in cli("export", model=tmp_path / "m", labels="x,bad", **flags).err
    flags |= {"model": MODELS / "windows", "output_dir": tmp_path / "other", "long_text": "cut"}
    labels = json.loads((MODELS / "windows/bert_tf.json").read_bytes())["labels"]
    flags["dev_file"] = saved("dev.jsonl", [{"text": "good", "label": label} for label in labels])
    assert "no score to compare" in cli("export", status=2, **flags).err


def test_a_graph_is_not_taken_for_what_it_is_not(cli, saved, tmp_path):
    folder = shutil.copytree(MODELS / "classification", tmp_path / "model")
    shutil.copy(RELEASED / "classification/model.onnx", folder)
    assert "is not a model" in cli("predict", "good", model=folder / "model.onnx", status=2).err
    longer = saved("vocab.txt", "\n".join([*toys.VOCABULARY, "new"]))
    assert "is fixed" in cli("predict", "new", model=RELEASED / "classification", vocab_file=longer, status=2).err
    flags = {"input_file": longer, "output_file": tmp_path / "records"}
    assert "cannot be trained" in cli("prepare", model=RELEASED / "embedding", status=2, **flags).err
