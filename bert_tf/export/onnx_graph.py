"""Helpers that read and edit an ONNX graph."""

import math

import onnx

from bert_tf import InputError
from bert_tf.modeling.layers import Tensors

DOMAIN = "com.microsoft"  # the domain of ONNX Runtime's contrib operators
_MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less some room for what is added later


def inputs_of(nodes: list[onnx.NodeProto]) -> set[str]:
    bodies = [list(attribute.g.node) for node in nodes for attribute in node.attribute if attribute.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*map(inputs_of, bodies))


def store_weights(graph: onnx.GraphProto, matrices: Tensors) -> None:
    """Turns the weight inputs into initializers. A tied output layer's is stored transposed, for int8 to find."""
    for tensor in [tensor for tensor in graph.input if tensor.name in matrices]:
        graph.input.remove(tensor)
    transposed = {}
    for node in [node for node in graph.node if node.op_type == "Transpose" and node.input[0] in matrices]:
        transposed[node.output[0]] = matrices[node.input[0]]
        graph.node.remove(node)
    used = inputs_of(list(graph.node))
    stored = {name: matrix for name, matrix in (dict(matrices) | transposed).items() if name in used}
    if graph.ByteSize() + sum(4 * math.prod(matrix.shape) for matrix in stored.values()) >= _MAX_BYTES:
        raise InputError("This model's weights take over 2 GB, the limit of an ONNX file. Choose another --format.")
    for name, matrix in stored.items():
        values = matrix.numpy().T if name in transposed else matrix.numpy()
        graph.initializer.append(onnx.numpy_helper.from_array(values, name))
