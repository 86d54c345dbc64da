"""Each export, opened as its users would open it, and the guards around the folder."""

import dataclasses
import json
import re
import sys
import tomllib

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from packaging.requirements import Requirement

from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import resolve
from bert_tf.distribute import devices
from bert_tf.export import checking, exporting, extras, saved_model, weight_formats
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.regression import Regression
from bert_tf.tasks.classification.task import Classification, MultiLabel
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.question_answering.task import QuestionAnswering
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import WordPieceTokenizer
from run_scripts.export import FORMATS
from tests import toys
from tests.conftest import GOLDEN, ROOT

SHAPES = [(5,), (9, 4, 7), (40, 3, 17, 22, 8)]
MODELS = {
    "classifier": (Classification(labels=("no", "yes", "也许"), max_seq_length=30, pairs=True), {}),
    "erf_spans": (QuestionAnswering(max_seq_length=32), {"hidden_act": "gelu"}),  # which has no pooler
    "pretrained": (toys.PRETRAINING, {}),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Name -> (model, its folder)."""
    made = {}
    for name, (task, changes) in MODELS.items():
        made[name] = toys.model(task, **changes), tmp_path_factory.mktemp(name)
        made[name][0].save(made[name][1])
    return made


@pytest.fixture(scope="module")
def one_block(tmp_path_factory):
    """The folder of a classifier that exports quickly."""
    toys.model(MODELS["classifier"][0], num_hidden_layers=1).save(folder := tmp_path_factory.mktemp("one_block"))
    return folder


@pytest.fixture
def run_export(cli, one_block, tmp_path):
    """Exports `one_block` to tmp_path/out, unless the flags say otherwise, and returns the log."""
    defaults = {"model": one_block, "output_dir": tmp_path / "out"}
    return lambda *words, **flags: cli("export", *words, **defaults | flags).err


def assert_same_answers(model, run):
    for lengths in SHAPES:
        inputs = {name: values.astype("int32") for name, values in toys.inputs(lengths).items()}
        outputs, expected = run(inputs), model.network.serve(inputs)
        assert outputs.keys() == expected.keys()
        for name in expected:
            assert_allclose(outputs[name], expected[name], atol=1e-4, rtol=0)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# LiteRT and ONNX


@pytest.mark.parametrize("name", ["classifier", "erf_spans"])
def test_litert_gives_the_models_answers(run_export, stored, tmp_path, name):
    from ai_edge_litert.interpreter import Interpreter

    model, folder = stored[name]
    run_export(model=folder, format="litert")
    # This interpreter has the built-in ops alone.
    runner = Interpreter(str(tmp_path / "out/model.tflite")).get_signature_runner("serving_default")
    assert_same_answers(model, lambda inputs: runner(**inputs))


@pytest.mark.parametrize("name", MODELS)
def test_onnx_gives_the_models_answers_and_says_how_to_tokenize(run_export, stored, tmp_path, name):
    import onnx
    import onnxruntime

    (model, folder), out = stored[name], tmp_path / "out"
    run_export(model=folder, format="onnx")
    onnx.checker.check_model(out / "model.onnx")
    session = onnxruntime.InferenceSession(out / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    assert_same_answers(model, lambda inputs: dict(zip(names, session.run(None, inputs), strict=True)))
    assert (out / "vocab.txt").read_text("utf-8").split() == toys.VOCABULARY
    assert json.loads((out / "tokenizer_config.json").read_text())["do_lower_case"] is True
    assert json.loads((out / "bert_tf.json").read_bytes())["max_seq_length"] == model.task.max_seq_length


def test_an_int8_encoder_is_small_and_close(run_export, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    model = toys.model(hidden_size=96, intermediate_size=512, num_hidden_layers=1, initializer_range=0.02)
    model.save(tmp_path / "model")
    log = run_export("--int8", "--encoder_only", model=tmp_path / "model", format="litert")
    assert "Heads left out: masked_lm, next_sentence." in log
    assert (tmp_path / "out/model.tflite").stat().st_size < 0.45 * 4 * model.network.encoder.count_params()
    inputs = {name: values.astype("int32") for name, values in toys.inputs().items()}
    outputs = Interpreter(str(tmp_path / "out/model.tflite")).get_signature_runner()(**inputs)
    assert outputs.keys() == {"sequence_output", "pooled_output"}
    assert_allclose(outputs["sequence_output"], model.network.encoder(inputs)["sequence_output"], atol=0.2)


# keras-hub


def as_keras_hub(inputs):
    return {
        "token_ids": inputs["input_ids"],
        "padding_mask": inputs["input_mask"],
        "segment_ids": inputs["segment_ids"],
    }


def test_keras_hub_opens_the_preset(run_export, stored, tmp_path):
    import keras_hub

    assert "Heads left out: classifier." in run_export(model=stored["classifier"][1], format="keras_hub")
    model, backbone = stored["classifier"][0], keras_hub.models.BertBackbone.from_preset(str(tmp_path / "out"))
    for inputs in map(toys.inputs, SHAPES):
        theirs = backbone(as_keras_hub(inputs))
        for name, ours in model.network.encoder(inputs).items():
            assert_allclose(theirs[name], ours, atol=1e-4, rtol=0)
    text = "The Café film: 南京 good?"
    tokenizer = keras_hub.models.BertTokenizer.from_preset(str(tmp_path / "out"))
    assert np.array(tokenizer(text)).tolist() == model.tokenizer.ids(text)


def test_a_preset_that_keras_hub_saved_is_a_model(tmp_path, monkeypatch):
    import keras_hub

    backbone = keras_hub.models.BertBackbone(len(toys.VOCABULARY), 2, 3, 12, 20, max_sequence_length=40)
    random, inputs = np.random.default_rng(0), toys.inputs()
    backbone.set_weights([random.normal(0, 0.5, value.shape) for value in backbone.get_weights()])
    backbone.save_to_preset(str(tmp_path))
    keras_hub.models.BertTokenizer(toys.VOCABULARY, lowercase=True).save_to_preset(str(tmp_path))
    expected = backbone(as_keras_hub(inputs))

    for module in ("keras_hub", "tensorflow_text"):
        monkeypatch.setitem(sys.modules, module, None)
    model = Model.trained(resolve(tmp_path), devices.for_serving())
    for name, theirs in expected.items():
        assert_allclose(model.network.encoder(inputs)[name], theirs, atol=1e-5)
    assert (model.tokenizer.vocabulary, model.tokenizer.do_lower_case) == (toys.VOCABULARY, True)
    assert model.tokenizer.encode("Café").tokens[1:-1] == ["c", "##a", "##f", "##e"]
    accented = [*toys.VOCABULARY[:-1], "##é"]
    (tmp_path / "assets/tokenizer/vocabulary.txt").write_text("\n".join(accented), "utf-8")
    assert resolve(tmp_path).tokenizer.encode("Café").tokens[1:-1] == ["c", "##a", "##f", "##é"]


def test_full_width_entries_do_not_stop_a_preset_though_keras_hub_folds_them(run_export, tmp_path):
    start = dataclasses.replace(toys.start(), tokenizer=WordPieceTokenizer([*toys.VOCABULARY[:-2], ",", "，"]))
    Model(toys.PRETRAINING, start, devices.for_serving()).save(tmp_path / "model")
    assert "Wrote" in run_export(model=tmp_path / "model", format="keras_hub")


def test_a_preset_whose_tokenizer_gives_other_ids_is_not_written(run_export, tmp_path, monkeypatch):
    from bert_tf.checkpoints import keras_hub

    write = keras_hub._write_tokenizer
    monkeypatch.setattr(
        keras_hub, "_write_tokenizer", lambda to, own: write(to, WordPieceTokenizer(own.vocabulary, False))
    )
    assert "gives other ids" in run_export(format="keras_hub", status=2)
    assert not (tmp_path / "out").exists()


def test_erf_gelu_is_measured_and_a_missing_pooler_passes_its_input_on(run_export, stored, tmp_path):
    import keras_hub

    log = run_export(model=stored["erf_spans"][1], format="keras_hub")
    assert 1e-5 < float(re.search(r"tanh form.* up to (\S+)", log)[1]) < 1e-1
    theirs = keras_hub.models.BertBackbone.from_preset(str(tmp_path / "out"))(as_keras_hub(toys.inputs()))
    assert_allclose(theirs["pooled_output"], np.tanh(theirs["sequence_output"][:, 0]), atol=1e-6)
    encoder = {name for name in stored["erf_spans"][0].variables if name.startswith("encoder.")}
    assert resolve(tmp_path / "out").weights.keys() == encoder  # the stand-in does not come back as if trained


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", '{"class_name": "GemmaBackbone", "registered_name": "x"}', "preset of GemmaBackbone"),
        ("model.weights.h5", "cut short", "missing or damaged"),
    ],
)
def test_a_wrong_preset_is_refused(run_export, tmp_path, file, content, message):
    run_export(format="keras_hub")
    (tmp_path / "out" / file).write_text(content)
    assert message in run_export(model=tmp_path / "out", output_dir=tmp_path / "next", format="google", status=2)


# Google's format


def test_a_model_that_the_other_form_of_gelu_changes_too_much_is_refused(run_export, stored, tmp_path, monkeypatch):
    monkeypatch.setattr(weight_formats, "GELU_TOLERANCE", 1e-6)
    assert "only the tanh form" in run_export(model=stored["erf_spans"][1], format="google", status=2)
    assert not (tmp_path / "out").exists()


def test_a_tokenizer_that_the_original_lacks_is_refused(run_export, tmp_path):
    start = dataclasses.replace(toys.start(), tokenizer=WordPieceTokenizer(toys.VOCABULARY, split_chinese=False))
    Model(toys.PRETRAINING, start, devices.for_serving()).save(tmp_path / "model")
    assert "other ids" in run_export(model=tmp_path / "model", format="google", status=2)


def test_the_originals_checkpoint_comes_out_as_it_went_in(run_export, tmp_path):
    golden, out = GOLDEN / "tf1", tmp_path / "out"
    run_export(model=golden, format="google")
    theirs, ours = tf.train.load_checkpoint(str(golden / "bert_model.ckpt")), tf.train.load_checkpoint(str(out))
    assert ours.get_variable_to_dtype_map() == theirs.get_variable_to_dtype_map()
    for name in theirs.get_variable_to_dtype_map():
        assert np.array_equal(ours.get_tensor(name), theirs.get_tensor(name)), name
    assert json.loads((out / "bert_config.json").read_text()) == json.loads((golden / "bert_config.json").read_text())
    assert (out / "vocab.txt").read_bytes() == (golden / "vocab.txt").read_bytes()


@pytest.mark.parametrize(
    ("name", "head", "shape"),
    [("classifier", "output_weights", [3, 12]), ("erf_spans", "cls/squad/output_weights", [2, 12])],
)
def test_a_fine_tuned_model_survives_googles_format(run_export, stored, tmp_path, name, head, shape):
    model, folder = stored[name]
    log = run_export(model=folder, format="google")
    assert ("tanh form" in log) == (name == "erf_spans")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert dict(tf.train.list_variables(str(moved)))[head] == shape
    assert toys.largest_difference(folder, moved) == 0
    assert Model.trained(resolve(moved), devices.for_serving()).task == model.task


@pytest.mark.parametrize("format_name", ["google", "keras_hub"])
@pytest.mark.parametrize("change", [{"hidden_act": "silu"}, {"layer_norm_eps": 1e-5}])
def test_what_the_other_library_would_run_wrongly_is_refused(run_export, tmp_path, format_name, change):
    toys.model(**change).save(tmp_path / "model")
    assert "another --format" in run_export(model=tmp_path / "model", format=format_name, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("format_name", "task", "shape", "message"),
    [
        ("google", toys.PRETRAINING, {"share_blocks": True, "embedding_size": 4}, "only a plain BERT"),
        ("keras_hub", MODELS["classifier"][0], {"context": "left_to_right"}, "only a plain BERT"),
        ("google", Tagging(labels=("x", "y"), max_seq_length=20), {}, "no such heads"),
        ("google", Regression(max_seq_length=20), {}, "would misread"),
        ("google", MultiLabel(labels=("x", "y"), max_seq_length=20), {}, "would misread"),
        ("litert", Embedding(max_seq_length=20), {"context": "recurrent", "embedding_size": 6}, "this model's LSTM"),
    ],
)
def test_a_shape_or_head_that_a_format_lacks_is_refused(run_export, tmp_path, format_name, task, shape, message):
    toys.model(task, num_hidden_layers=1, **shape).save(tmp_path / "model")
    assert message in run_export(model=tmp_path / "model", format=format_name, status=2)
    assert not (tmp_path / "out").exists()


# The check


def test_the_check_of_a_model_for_long_texts_stops_at_512_tokens():
    model, shapes = toys.model(Embedding(max_seq_length=600), num_hidden_layers=1, max_position_embeddings=600), []
    checking.compare(model, lambda inputs: shapes.append(inputs["input_ids"].shape) or {})
    assert shapes == [(5, 512)]


@pytest.mark.parametrize(
    ("flags", "weight", "damage"),
    [
        ({"format": "google"}, "classifier.bias", lambda value: value + 1e-3),
        ({"format": "google"}, "classifier.bias", lambda value: value * np.nan),
        ({"format": "google"}, "encoder.embeddings.segments", lambda value: value[[0, 0]]),  # shows on pairs alone
        ({"format": "litert", "int8": True}, "encoder.pooler.dense.kernel", np.transpose),
    ],
)
def test_a_broken_export_fails_and_leaves_nothing(run_export, monkeypatch, tmp_path, flags, weight, damage):
    kind = exporting.FORMATS[flags["format"]]

    def write_damaged(model, folder, **options):
        value = model.variables[weight].numpy()
        model.variables[weight].assign(damage(value))
        kind.write(model, folder, **options)
        model.variables[weight].assign(value)

    monkeypatch.setitem(exporting.FORMATS, flags["format"], dataclasses.replace(kind, write=write_damaged))
    is_nan = np.isnan(damage(np.ones((2, 2)))).any()  # which reloading finds before any output is compared
    assert ("holds NaN" if is_nan else "failed its check") in run_export(**flags, status=2)
    assert list(tmp_path.iterdir()) == []


def test_an_int8_file_fails_though_the_float_one_passed(run_export, monkeypatch, tmp_path):
    monkeypatch.setattr(exporting, "INT8_TOLERANCE", 1e-5)  # below what rounding weights to bytes must cost
    toys.model(MODELS["classifier"][0], hidden_size=48, num_hidden_layers=1).save(tmp_path / "model")
    assert "Drop --int8" in run_export("--int8", model=tmp_path / "model", format="litert", status=2)
    assert not (tmp_path / "out").exists()


def test_a_wrong_text_signature_fails_and_spares_the_export_before_it(run_export, monkeypatch, tmp_path):
    run_export(format="google")
    before = contents(tmp_path)
    monkeypatch.setattr(saved_model, "check_text", lambda *_: 0.01)
    assert "text signature differs by 1.0e-02" in run_export("--overwrite", status=2)
    assert contents(tmp_path) == before


def test_large_logits_may_round_further(run_export, tmp_path):
    model = toys.model(MODELS["classifier"][0], num_hidden_layers=1)
    model.variables["classifier.kernel"].assign(model.variables["classifier.kernel"] * 1e5)
    model.save(tmp_path / "model")
    assert float(re.search(r"at most (\S+)", run_export(model=tmp_path / "model", format="onnx"))[1]) > 1e-4


def test_a_model_without_a_vocabulary_is_checked_on_ids(run_export, tmp_path):
    Model(toys.PRETRAINING, Checkpoint("bare", toys.CONFIG), devices.for_serving()).save(tmp_path / "model")
    assert "Give --vocab_file" in run_export("--text_signature", model=tmp_path / "model", status=2)
    assert "differs from the model" in run_export(model=tmp_path / "model", format="google")


# Extras, flags and folders


@pytest.mark.parametrize(
    ("extra", "module", "flags", "packages"),
    [
        ("litert", "ai_edge_litert.interpreter", {"format": "litert"}, "ai-edge-litert"),
        ("onnx", "onnxruntime", {"format": "onnx"}, "tf2onnx onnxruntime"),
        ("keras_hub", "keras_hub", {"format": "keras_hub"}, "keras-hub keras!=3.16.0"),
        ("text", "tensorflow_text", {"text_signature": True}, "tensorflow-text"),
    ],
)
def test_a_missing_extra_gives_the_install_command(run_export, monkeypatch, extra, module, flags, packages):
    monkeypatch.setitem(sys.modules, module, None)
    log = run_export(**flags, status=2)
    assert f'pip install ".[{extra}]"' in log
    assert f"pip install {packages}" in log
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    assert {requirement.split(">=")[0] for requirement in declared} == set(packages.split())


def test_versions_lie_side_by_side_and_need_no_tensorflow_text(run_export, monkeypatch, tmp_path):
    run_export("--notext_signature", version=1)
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    assert "pip install tensorflow-text" in run_export(version=2)
    assert "is not empty" in run_export(version=2, status=2)
    served = {path.name: set(tf.saved_model.load(str(path)).signatures) for path in (tmp_path / "out").iterdir()}
    assert served == {"1": {"serving_default"}, "2": {"serving_default"}}


@pytest.mark.parametrize("flag", ["--int8", "--nofuse", "--version=1", "--notext_signature"])
def test_a_flag_of_another_format_is_refused(run_export, flag):
    assert "not to google" in run_export(flag, format="google", status=2)


def test_the_command_offers_every_format():
    assert list(exporting.FORMATS) == FORMATS


def test_overwrite_replaces_the_export_and_nothing_else(run_export, tmp_path):
    out = tmp_path / "out"
    run_export(format="keras_hub")
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in run_export(format="google", status=2)
    run_export("--overwrite", format="google")
    assert (out / "notes.txt").read_text() == "mine"
    assert not {"config.json", "model.weights.h5", "assets"} & {path.name for path in out.iterdir()}

    (out / "export.json").unlink()  # now they are somebody's own files
    before = contents(out)
    assert "not from an earlier export" in run_export("--overwrite", format="google", status=2)
    assert contents(out) == before


@pytest.mark.parametrize("place", [".", "inside", ".."])
def test_the_source_is_never_written_to(run_export, one_block, place):
    assert "overlaps the model" in run_export("--overwrite", output_dir=one_block / place, format="google", status=2)


def test_a_google_source_is_not_replaced_by_its_own_export(run_export, tmp_path):
    run_export(format="google")
    assert "overlaps the model" in run_export("--overwrite", model=tmp_path / "out", format="google", status=2)


def test_the_check_does_not_run_in_tf32(run_export, monkeypatch):
    """As on a recent GPU, the model's own products lose 13 bits while TF32 is on. An export's runtime keeps them."""

    def matmul(*factors, exact=keras.ops.matmul):
        if tf.executing_eagerly() and tf.config.experimental.tensor_float_32_execution_enabled():
            factors = [tf.bitcast(tf.bitcast(tf.identity(x), tf.int32) & -(2**13), tf.float32) for x in factors]
        return exact(*factors)

    monkeypatch.setattr(keras.ops, "matmul", matmul)
    assert "Wrote" in run_export(text_signature=False) and tf.config.experimental.tensor_float_32_execution_enabled()
    monkeypatch.setattr(tf.config.experimental, "enable_tensor_float_32_execution", lambda _: None)
    assert "failed its check" in run_export(text_signature=False, overwrite=True, status=2)


def test_a_server_sees_no_version_until_it_is_whole(run_export, tmp_path, monkeypatch):
    def check(*arguments, real=exporting._check, **options):
        seen.append([path.name for path in (tmp_path / "out").iterdir()])
        return real(*arguments, **options)

    seen = []
    monkeypatch.setattr(exporting, "_check", check)
    run_export(version=7, text_signature=False)
    assert seen == [[".7.partial"]] and [path.name for path in (tmp_path / "out").iterdir()] == ["7"]


def test_on_windows_the_text_extra_installs_nothing_and_the_export_says_why(monkeypatch):
    (wanted,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["text"]
    assert [Requirement(wanted).marker.evaluate({"sys_platform": name}) for name in ("linux", "win32")] == [True, False]
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    monkeypatch.setattr(sys, "platform", "win32")
    assert "no build for Windows" in extras.missing("text")
