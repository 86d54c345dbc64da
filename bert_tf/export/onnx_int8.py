"""Quantizes an ONNX graph dynamically to int8.

ONNX Runtime's quantizer scales a product's input by the largest value in the whole batch, so that an answer would
depend on the other rows, and in a server on other clients' requests. Here the scale is per token.
"""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bert_tf.export.onnx_graph import DOMAIN, inputs_of

_LARGEST_WEIGHT = 63  # without VNNI, x86 adds two products in 16 bits, which full bytes would overflow
_LARGE_TABLE = 1024  # rows


def quantize(graph: onnx.GraphProto) -> None:
    floats = {t.name: t for t in graph.initializer if len(t.dims) == 2 and t.data_type == TensorProto.FLOAT}
    new = _Builder(is_fused=any(node.domain == DOMAIN for node in graph.node))
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in floats:
            new.product(node.input[0], floats[node.input[1]], node.output[0])
        elif node.op_type == "Gather" and node.input[0] in floats and floats[node.input[0]].dims[0] > _LARGE_TABLE:
            new.lookup(floats[node.input[0]], node.input[1], node.output[0])
        else:
            new.nodes.append(node)
    used = inputs_of(new.nodes)
    kept = [tensor for tensor in (*graph.initializer, *new.constants.values()) if tensor.name in used]
    graph.CopyFrom(
        helper.make_graph(new.nodes, graph.name, graph.input, graph.output, kept, value_info=graph.value_info)
    )


class _Builder:
    def __init__(self, is_fused: bool) -> None:
        self._is_fused = is_fused
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, TensorProto] = {}
        self._numbers = itertools.count()
        self._rounded: dict[str, tuple[str, str]] = {}  # query, key and value share one quantized input

    def product(self, x: str, kernel: TensorProto, output: str) -> None:
        step, zero = self._constant("step", np.float32(1 / 127)), self._constant("zero", np.uint8(128))
        if x not in self._rounded:
            largest = self._op("ReduceMax", self._op("Abs", x), axes=[-1])  # [..., 1]
            largest = self._op("Max", largest, self._constant("least", np.float32(1e-12)))
            self._rounded[x] = self._op("QuantizeLinear", self._op("Div", x, largest), step, zero), largest
        (rounded, largest), (values, scales) = self._rounded[x], self._as_bytes(kernel, 0, _LARGEST_WEIGHT)
        if self._is_fused:
            sums = self._op("MatMulIntegerToFloat", rounded, values, step, scales, zero, domain=DOMAIN)
        else:
            whole = self._op("Cast", self._op("MatMulInteger", rounded, values, zero), to=TensorProto.FLOAT)
            sums = self._op("Mul", whole, self._op("Mul", step, scales))
        # Token scales come last: next to the column scales, ONNX Runtime would fuse them as if they were a scalar.
        self._op("Mul", sums, largest, output=output)

    def lookup(self, table: TensorProto, ids: str, output: str) -> None:
        values, scales = (self._op("Gather", name, ids) for name in self._as_bytes(table, 1, 127))
        self._op("Mul", self._op("Cast", values, to=TensorProto.FLOAT), scales, output=output)

    def _as_bytes(self, matrix: TensorProto, axis: int, largest: int) -> tuple[str, str]:
        """Adds the int8 matrix and its scales: per column [N] for axis 0, or per row [V, 1] for axis 1."""
        values = numpy_helper.to_array(matrix)
        scales = np.maximum(np.abs(values).max(axis, keepdims=bool(axis)), 1e-12) / largest
        rounded = np.rint(values / scales).astype(np.int8)
        return self._constant(f"{matrix.name}/{axis}", rounded), self._constant(f"{matrix.name}/{axis}/scales", scales)

    def _constant(self, name: str, value: Any) -> str:
        self.constants[f"int8/{name}"] = numpy_helper.from_array(np.asarray(value), f"int8/{name}")
        return f"int8/{name}"

    def _op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"int8/{next(self._numbers)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output or name], name, **attributes))
        return output or name
