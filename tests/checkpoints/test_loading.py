"""Loading draws and holds no more than it needs, and gives what drawing everything gave."""

import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from bert_tf.checkpoints import tensor_files
from bert_tf.checkpoints.resolving import resolve
from bert_tf.data.batching.packing import Packer
from bert_tf.distribute import devices
from bert_tf.modeling.encoder import SelfAttention
from bert_tf.runtime.model import Model
from bert_tf.tasks.classification.task import Classification
from tests import toys

TASK = Classification(labels=("a", "b", "c"), max_seq_length=20)


def test_a_file_is_read_as_the_library_reads_it_also_after_its_memory_was_given_back(tmp_path):
    kinds = ("float32", "float16", ml_dtypes.bfloat16, "float64", "int64", "uint8", "bool")
    tensors = {str(n): np.arange(6).reshape(2, 3).astype(kind) for n, kind in enumerate(kinds)}
    tensors |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3))}
    safetensors.numpy.save_file(tensors, tmp_path / "file")
    views = tensor_files.read(str(tmp_path / "file"))
    (tmp_path / "file").unlink()
    for name, value in tensors.items():
        tensor_files.evict(views[name].T)
        np.testing.assert_array_equal(views[name], value, strict=True)


def test_only_new_weights_are_drawn_and_as_in_a_whole_new_model(tmp_path, monkeypatch):
    stored, chosen, shapes = toys.model(), devices.for_serving(), []
    stored.save(tmp_path)
    whole = Model(TASK, resolve(tmp_path), chosen, seed=5).weights()

    def counted(self, shape, dtype=None, real=keras.initializers.TruncatedNormal.__call__):
        shapes.append(tuple(shape))
        return real(self, shape, dtype)

    monkeypatch.setattr(keras.initializers.TruncatedNormal, "__call__", counted)
    Model.trained(resolve(tmp_path), chosen)
    for name, value in Model.to_train(TASK, resolve(tmp_path), chosen, seed=5).weights().items():
        np.testing.assert_array_equal(value, (whole if name.startswith("classifier") else stored.weights())[name])
    assert shapes == [(12, 3)]


def test_blocks_are_traced_once_and_keep_their_own_weights(monkeypatch):
    model, calls = toys.model(TASK, num_hidden_layers=4), []
    examples = TASK.featurize([{"text": "good film"}], model.tokenizer)
    expected = model.network.forward(Packer(examples, True).batch(np.zeros(1, "int32")))["logits"][0]
    monkeypatch.setattr(SelfAttention, "attend", lambda *own, real=SelfAttention.attend: calls.append(1) or real(*own))
    assert model.run(examples, 8).predictions["logits"] == pytest.approx(expected.numpy(), abs=1e-5)
    assert len(calls) == 2  # the last block runs on fewer positions
