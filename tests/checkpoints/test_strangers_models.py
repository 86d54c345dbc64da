"""Loading a model runs no code from it, and reads nothing outside its folder."""

import importlib.metadata
import json
import pickle
import shutil
import sys

import h5py
import numpy as np
import pytest

from bert_tf.checkpoints import google, keras_hub
from bert_tf.checkpoints.resolving import resolve
from bert_tf.errors import InputError
from bert_tf.tasks.registry import task_of
from tests.conftest import PEER_PYTHON
from tests.test_stored_formats import RUN


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RUN / "run/model", tmp_path / "model")


@pytest.fixture(params=["ours", "google", "keras_hub"])
def any_folder(request, folder, tmp_path):
    if request.param == "ours":
        return folder
    source, other = resolve(folder), tmp_path / "other"
    other.mkdir()
    weights = {name: np.ascontiguousarray(value) for name, value in source.weights.items() if "encoder" in name}
    if request.param == "google":
        google.write(str(other), source.config, weights)
        shutil.copy(folder / "vocab.txt", other)
        (other / "checkpoint").unlink()  # which is never read
    else:
        keras_hub.write(str(other), source.config, weights, source.tokenizer)
    return other


def test_no_file_may_be_a_link_out_of_the_folder(any_folder, tmp_path):
    paths = [path for path in any_folder.rglob("*") if path.is_file() and path.name != "README.md"]  # never loaded
    assert len(paths) >= 4 and resolve(any_folder).weights
    for path in paths:
        path.symlink_to(path.rename(tmp_path / "outside"))
        with pytest.raises(InputError, match=f"{path.name} leads outside"):
            resolve(any_folder).read_weights()
        (tmp_path / "outside").rename(path)


def test_a_runs_checkpoints_cannot_lie_elsewhere(tmp_path):
    shutil.copy(RUN / "run/run.json", tmp_path)
    (tmp_path / "checkpoints").symlink_to(RUN / "run/checkpoints")
    with pytest.raises(InputError, match="leads outside"):
        resolve(tmp_path)


def test_links_to_the_folder_and_within_the_hubs_cache_are_followed(folder, tmp_path):
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/123"
    snapshot.mkdir(parents=True)
    for path in shutil.copytree(folder, blobs).iterdir():
        (snapshot / path.name).symlink_to(path)
    (tmp_path / "link").symlink_to(snapshot)
    assert resolve(tmp_path / "link").fingerprint() == resolve(folder).fingerprint()


def test_a_weight_index_cannot_name_another_folder(folder, tmp_path):
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../outside.safetensors"}}))
    with pytest.raises(InputError, match=r"has no \.\./outside"):
        resolve(folder).read_weights()


@pytest.mark.parametrize("any_folder", ["keras_hub"], indirect=True)
def test_hdf5_cannot_take_a_tensor_from_another_file(any_folder, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(16))
    with h5py.File(any_folder / keras_hub.WEIGHTS, "a") as stream:
        stream.create_dataset("layers/other/vars/0", (4,), "float32", external=[(str(tmp_path / "outside"), 0, 16)])
    with pytest.raises(InputError, match="from outside the model's folder"):
        resolve(any_folder).read_weights()


@pytest.fixture
def with_torch(oracle, monkeypatch):
    """As if PyTorch were installed: the peers' Python does the converting."""
    monkeypatch.setattr(sys, "executable", str(PEER_PYTHON))
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "2.10.0+cpu")


@pytest.fixture
def trapped(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(), 2))
    yield folder
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("version", [None, "2.9.1"])
def test_a_pickle_is_not_opened_without_a_safe_pytorch(trapped, version, monkeypatch):
    def installed(name):
        return version or importlib.metadata.distribution("no-such-package")

    monkeypatch.setattr(importlib.metadata, "version", installed)
    with pytest.raises(InputError, match=r"pip install 'torch>=2\.10'"):
        resolve(trapped).read_weights()


@pytest.mark.slow
def test_a_pickle_with_code_in_it_is_refused(trapped, with_torch):
    with pytest.raises(InputError, match=r"UnpicklingError.*more than tensors"):
        resolve(trapped).read_weights()


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_a_pickle_of_tensors_gives_the_weights_and_no_module_beside_it_is_run(
    folder, with_torch, oracle, shards, monkeypatch
):
    expected = resolve(folder).fingerprint()
    oracle("released.pickled", folder=folder, shards=shards)
    (folder / "torch.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(folder)
    assert resolve(".").fingerprint() == expected


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("config.json", {"auto_map": {"AutoModel": "mine.Model"}}, "code of its own"),
        ("config.json", {"hidden_act": "os.system"}, "must be one of"),
        ("config.json", {"vocab_size": 10**12}, "wrong digit"),
        ("config.json", {"embedding_size": 10**10}, "wrong digit"),
        ("config.json", {"num_hidden_layers": 10**5}, "wrong digit"),
        ("config.json", {"hidden_act": ["gelu"]}, "wrong form"),
        ("tokenizer_config.json", {"added_tokens_decoder": {"x": 1}}, "wrong form"),
        ("tokenizer_config.json", {"added_tokens_decoder": {str(10**12): {"content": "a"}}}, "added token"),
        ("bert_tf.json", {"max_seq_length": "long"}, "wrong form"),
    ],
)
def test_a_strange_field_is_refused_at_once(folder, name, fields, message):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text("utf-8")) | fields))
    with pytest.raises(InputError, match=message):
        task_of(resolve(folder))
