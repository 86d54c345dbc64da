"""An ONNX file's large tensors are pointed to, and not copied."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

from bert_tf import InputError
from bert_tf.checkpoints.onnx_weights import without_weights
from bert_tf.runtime.onnx_session import Session

CHANCE = np.random.default_rng(0)
TABLE, KERNEL, BIAS = (CHANCE.normal(size=shape).astype(np.float32) for shape in ((300, 70), (70, 250), (250,)))


def write(path, prefix=""):
    """The prefix shifts the tensors' places, which the format does not align."""
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"], prefix),
        helper.make_node("Gemm", ["rows", "kernel", "bias"], ["y"]),
    ]
    constants = map(numpy_helper.from_array, (TABLE, BIAS, KERNEL), ("table", "bias", "kernel"))
    ids = helper.make_tensor_value_info("ids", TensorProto.INT32, [None])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 250])
    graph = helper.make_graph(nodes, "toy", [ids], [y], list(constants))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return str(path)


def test_onnx_itself_finds_the_same_tensors(tmp_path):
    light = without_weights(write(tmp_path / "model.onnx"))
    assert len(light) < 2 * BIAS.nbytes
    onnx.load_external_data_for_model(model := onnx.load_from_string(light), str(tmp_path))
    for tensor, expected in zip(model.graph.initializer, (TABLE, BIAS, KERNEL), strict=True):
        assert np.array_equal(numpy_helper.to_array(tensor), expected)


@pytest.mark.parametrize("shift", range(1, 5))
def test_it_runs_through_a_link_at_any_alignment_and_after_the_file_is_gone(tmp_path, shift):
    (tmp_path / "模型").mkdir()
    (link := tmp_path / "model.onnx").symlink_to(write(tmp_path / "模型/blob", "x" * shift))
    session, ids = Session(str(link)), np.array([299, 0, 7], np.int32)
    link.resolve().unlink()
    assert_allclose(session({"ids": ids})["y"], TABLE[ids] @ KERNEL + BIAS, atol=1e-4)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-9000], lambda raw: b"", lambda raw: b"\xff" * 40, lambda raw: bytes(99), bytes.upper]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    write(path := tmp_path / "model.onnx")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"model\.onnx.*Copy it again"):
        Session(str(path))


def test_a_tensor_may_not_point_out_of_the_models_folder(tmp_path):
    (tmp_path / "model").mkdir()
    model = onnx.load(path := write(tmp_path / "model/model.onnx"))
    onnx.external_data_helper.set_external_data(bias := model.graph.initializer[1], "../bias")
    bias.ClearField("raw_data")
    (tmp_path / "bias").write_bytes(BIAS.tobytes())
    (tmp_path / "model/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="escapes"):
        Session(path)
