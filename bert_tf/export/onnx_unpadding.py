"""Lets an ONNX graph skip padding everywhere but in attention, so that texts of different lengths batch cheaply.

Tokens whose `input_mask` is -1 are left out. Those with 0 are still computed, as in the model.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bert_tf.export.onnx_graph import inputs_of
from bert_tf.runtime.onnx_session import SKIPS_PADDING

_FOR_EACH_TOKEN = {"MatMul", "Add", "Mul", "LayerNormalization", "Gelu", "FastGelu", "Relu", "Tanh", "Identity"}
_CONSTANTS = {"_/0": np.int32(0), "_/1": np.int64(1), "_/line": [-1]}


def unpad(model: onnx.ModelProto) -> None:
    """Changes nothing if attention reads more than a projection of each token, as it does with rotary positions."""
    graph, node_of = model.graph, helper.make_node
    weights = {tensor.name for tensor in graph.initializer}
    nodes = [
        node_of("Max", ["input_mask", "_/0"], ["_/mask"]),
        node_of("GreaterOrEqual", ["input_mask", "_/0"], ["_/is_kept"]),  # [B, T]
        node_of("NonZero", ["_/is_kept"], ["_/found"]),
        node_of("Transpose", ["_/found"], ["_/kept"]),  # [N, 2]: each token's row and position
        node_of("Cast", ["_/is_kept"], ["_/ones"], to=TensorProto.INT64),
        node_of("Reshape", ["_/ones", "_/line"], ["_/ones_in_line"]),
        node_of("CumSum", ["_/ones_in_line", "_/0"], ["_/counts"]),
        node_of("Sub", ["_/counts", "_/1"], ["_/places_in_line"]),
        node_of("Shape", ["input_mask"], ["_/shape"]),
        node_of("Reshape", ["_/places_in_line", "_/shape"], ["_/places"]),  # [B, T]; padding repeats the last token
    ]
    flat: dict[str, str] = {}  # maps a padded tensor [B, T, H] to its unpadded twin [N, H]
    names, unpads_attention = {"input_mask": "_/mask"}, False

    def flatten(name: str) -> None:
        nodes.append(node_of("GatherND", [name, "_/kept"], [flat.setdefault(name, f"_/{name}")]))

    from_tokens = {"input_ids"}  # tensors that depend on the ids. DeBERTa's distances depend only on their shape.
    for node in graph.node:
        if node.op_type != "Shape" and from_tokens.intersection(node.input):
            from_tokens.update(node.output)
        if not flat and node.op_type == "MatMul" and node.input[0] in from_tokens:  # the first reads the embeddings
            flatten(node.input[0])
        varying, output = set(node.input) - weights, node.output[0]
        nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node)
        if node.op_type in _FOR_EACH_TOKEN and varying and varying <= flat.keys():
            copy.input[:] = [flat.get(name, name) for name in node.input]
            copy.output[0] = flat[output] = f"_/{output}"
            nodes.append(node_of("Gather", [flat[output], "_/places"], [output]))  # for what needs it padded
            continue
        copy.input[:] = [names.get(name, name) for name in node.input]
        if node.op_type == "MultiHeadAttention" and flat.keys() >= set(node.input[:3]):
            flatten(output)
            unpads_attention = True
    if not unpads_attention:
        return

    used = inputs_of(nodes) | {tensor.name for tensor in graph.output}
    del graph.node[:]
    graph.node.extend(node for node in nodes if used.intersection(node.output))
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in _CONSTANTS.items())
    helper.set_model_props(model, {SKIPS_PADDING: "true"})
