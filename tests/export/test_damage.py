"""A damaged or edited model gives an error, and one that is replaced on disk goes on answering as it did."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.api.predictor import Predictor
from bert_tf.checkpoints import onnx_export, onnx_weights
from bert_tf.checkpoints.checkpoint import Checkpoint
from bert_tf.checkpoints.resolving import resolve
from bert_tf.modeling.config import BertConfig
from bert_tf.runtime import loading
from bert_tf.tasks.registry import task_of
from run_scripts.cli import main
from tests.conftest import FIXTURES

MODEL, TEXTS = FIXTURES / "run-v1/run/model", ["a good film", "差"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", f"--model={MODEL}", "--format=onnx", f"--output_dir={folder}"]) == 0
    return folder


@pytest.fixture
def export(original, tmp_path):
    return shutil.copytree(original, tmp_path / "export")


def overwrite_words(path, byte):
    """In place, as a bad disk or a copy that stopped would. The rest of the file stays valid."""
    words = np.asarray(resolve(MODEL).weights["encoder.embeddings.words"]).tobytes()
    with open(path, "r+b") as stream:
        stream.seek(stream.read().index(words))
        stream.write(bytes([byte]) * len(words))


def edit(folder, **changes):
    settings = json.loads((folder / "bert_tf.json").read_bytes())
    (folder / "bert_tf.json").write_text(json.dumps(settings | changes))


@pytest.mark.parametrize("byte", [0, 0xFF])
def test_damaged_weights_are_refused(export, cli, byte):
    overwrite_words(export / "model.onnx", byte)
    output = cli("predict", *TEXTS, model=export, status=2)
    assert "model.onnx is damaged" in output.err and not output.out


def test_without_a_checksum_nan_is_still_never_an_answer(export, tmp_path):
    overwrite_words(export / "model.onnx", 0xFF)
    edit(export, graph_crc32c=None)
    folder = shutil.copytree(MODEL, tmp_path / "model")
    overwrite_words(folder / "model.safetensors", 0xFF)
    for damaged in (export, folder):
        with pytest.raises(bert_tf.InputError, match="NaN"):
            bert_tf.load(damaged).predict(TEXTS)


@pytest.mark.parametrize("labels", [["bad"], ["bad", "好", "third"], ["bad", "bad"], ["好", "bad"]])
def test_labels_that_no_longer_fit_the_graph_are_refused(export, labels):
    edit(export, labels=labels)
    with pytest.raises(bert_tf.InputError, match=r"bert_tf\.json .*Put the old list back"):
        bert_tf.load(export)


def test_labels_may_be_renamed(export):
    edit(export, labels=["negative", "positive"])
    assert [answer["label"] for answer in bert_tf.load(export).predict(TEXTS)] == ["positive", "negative"]


@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
def test_a_served_model_outlives_a_copy_over_its_file(export, tmp_path, monkeypatch, name):
    monkeypatch.setattr(onnx_weights, "_LARGE", 1000)  # so that even a toy's word table is mapped
    folder = export if name == "model.onnx" else shutil.copytree(MODEL, tmp_path / "model")
    model = Predictor(loading.trained(stored := resolve(folder), task_of(stored), private=True))
    before = model.predict(TEXTS)
    overwrite_words(folder / name, 0)
    assert model.predict(TEXTS) == before
    (folder / name).write_bytes(b"")  # as cp begins
    assert model.predict(TEXTS) == before


def test_a_mapped_export_stops_if_it_is_written_over(export):
    model = bert_tf.load(export)
    overwrite_words(export / "model.onnx", 0)
    with pytest.raises(bert_tf.InputError, match="written over while it was in use"):
        model.predict(TEXTS)


@pytest.mark.parametrize("names", [["arousal", "valence"], ["valence", "arousal", "third"]])
def test_a_regressions_output_names_must_fit_the_graph_too(names):
    settings = {"task": "regression", "target_names": ("valence", "arousal")}
    settings |= onnx_export.settings_to_store(settings, BertConfig(), False, 0)
    onnx_export.check_labels(Checkpoint("export", settings=settings), 2)
    with pytest.raises(bert_tf.InputError, match="Put the old list back"):
        onnx_export.check_labels(Checkpoint("export", settings=settings | {"target_names": names}), 2)
