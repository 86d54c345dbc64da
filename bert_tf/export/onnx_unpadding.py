"""Lets an ONNX graph skip padding everywhere but in attention, so that texts of different lengths batch cheaply.

Tokens whose `input_mask` is -1 are left out. Those with 0 are still computed, as in the model.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bert_tf.export.onnx_graph import inputs_of
from bert_tf.runtime.onnx_session import SKIPS_PADDING

_FOR_EACH_TOKEN = {
    "MatMul",
    "Add",
    "Mul",
    "LayerNormalization",
    "Gelu",
    "FastGelu",
    "Relu",
    "Tanh",
    "Identity",
    "Split",
}
_CONSTANTS = {"_/0": np.int32(0), "_/1": np.int64(1), "_/line": [-1]}


def unpad(model: onnx.ModelProto) -> None:
    """Changes nothing in a graph whose attention was not fused, such as DeBERTa's."""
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
    names, attended = {"input_mask": "_/mask"}, _attention_results(graph)
    if not attended:
        return

    for node in graph.node:
        # The dense layers read the embeddings, attention's results, or what other dense layers have made of those.
        is_dense = node.op_type == "MatMul" and node.input[1] in weights
        if is_dense and (name := node.input[0]) not in flat and (not flat or name in attended):
            nodes.append(node_of("GatherND", [name, "_/kept"], [flat.setdefault(name, f"_/{name}")]))
        varying = set(node.input) - weights
        nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node)
        if node.op_type in _FOR_EACH_TOKEN and varying and varying <= flat.keys():
            copy.input[:] = [flat.get(name, name) for name in node.input]
            copy.output[:] = [flat.setdefault(name, f"_/{name}") for name in node.output]
            for axis in (attribute for attribute in copy.attribute if attribute.name == "axis"):
                axis.i = -1  # which was the last of three axes
            # For what needs the result padded.
            nodes += [node_of("Gather", [flat[name], "_/places"], [name]) for name in node.output]
        else:
            copy.input[:] = [names.get(name, name) for name in node.input]

    used = inputs_of(nodes) | {tensor.name for tensor in graph.output}
    del graph.node[:]
    graph.node.extend(node for node in nodes if used.intersection(node.output))
    graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in _CONSTANTS.items())
    helper.set_model_props(model, {SKIPS_PADDING: "true"})


def _attention_results(graph: onnx.GraphProto) -> set[str]:
    """Returns the outputs of attention, and their reshapes, in the blocks that have a query for every token.

    BERT's last block may have fewer: its queries are then a projection of other states than its keys are.
    """
    projected: dict[str, str] = {}  # for a tensor that comes from a dense layer, that layer's input
    results: set[str] = set()
    for node in graph.node:
        if node.op_type == "MultiHeadAttention":
            if projected.get(node.input[0]) == projected.get(node.input[1]):
                results.update(node.output)
        elif node.op_type == "MatMul":
            projected[node.output[0]] = node.input[0]
        elif node.op_type in ("Reshape", "Slice", "Identity") and node.input[0] in results:
            results.update(node.output)
        elif node.op_type != "Shape" and (source := next(filter(None, map(projected.get, node.input)), None)):
            projected |= dict.fromkeys(node.output, source)
    return results
