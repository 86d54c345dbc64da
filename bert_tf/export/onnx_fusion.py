"""Fuses the small operators of attention, layer norm and GELU into ONNX Runtime's kernels.

ONNX Runtime's optimizer recognizes only the patterns that PyTorch exports. Nodes that match no rule stay unchanged.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx.graph import Graph
from tf2onnx.graph_matcher import GraphMatcher, MatchResult, OpTypePattern
from tf2onnx.utils import make_name

from bert_tf.export.onnx_graph import DOMAIN


def fuse(graph: Graph) -> None:
    for pattern, replacement in _RULES:
        for node in list(graph.get_nodes()):
            if (match := GraphMatcher(pattern).match_op(node)) and (fused := replacement(graph, match, node.output[0])):
                # The node itself passes the result on, so that an output of the graph keeps its name.
                node.type = "Identity"
                node.attr.clear()
                graph.replace_inputs(node, [fused])
    graph.delete_unused_nodes(graph.outputs)


def _op(op_type: str, *inputs: OpTypePattern | str, name: str | None = None) -> OpTypePattern:
    """A string matches any input, and names it."""
    parts = [OpTypePattern("*", part) if isinstance(part, str) else part for part in inputs]
    return OpTypePattern(op_type, name, parts, allow_reorder=op_type in ("Add", "Mul"))


def _constant(name: str | None = None) -> OpTypePattern:
    return _op("Const", name=name)


def _add(graph: Graph, op_type: str, *inputs: str | np.ndarray, domain: str = "", **attributes: Any) -> str:
    names = [x if isinstance(x, str) else graph.make_const(make_name("fused"), x).output[0] for x in inputs]
    dtypes = [TensorProto.FLOAT] if domain else None  # ONNX infers the types of standard operators
    return graph.make_node(op_type, names, attributes, domain=domain, dtypes=dtypes, infer_shape_dtype=False).output[0]


def _dense(graph: Graph, match: MatchResult, output: str) -> str | None:
    """Drops the reshapes around a dense layer. They speed up TensorFlow, but stop ONNX Runtime fusing the bias."""
    x, kernel, bias = map(match.get_tensor, ("x", "kernel", "bias"))
    before, after = graph.get_shape(x), graph.get_shape(output)
    if not before or not after or len(before) != len(after) or [before[-1], after[-1]] != graph.get_shape(kernel):
        return None
    product = _add(graph, "MatMul", x, kernel)
    return _add(graph, "Add", product, bias) if bias else product


def _layer_norm(graph: Graph, match: MatchResult, output: str) -> str:
    inputs = filter(None, map(match.get_tensor, ("x", "gamma", "beta")))
    return _add(graph, "LayerNormalization", *inputs, epsilon=match.get_op("epsilon").get_tensor_value())


def _gelu(graph: Graph, match: MatchResult, output: str) -> str:
    return _add(graph, "Gelu" if match.get_op("erf") else "FastGelu", match.get_tensor("x"), domain=DOMAIN)


def _attention(graph: Graph, match: MatchResult, output: str) -> str | None:
    *_, heads, size = graph.get_shape(match.get_tensor("mixed")) or [-1, -1]
    if min(heads, size) < 0:
        return None
    # The kernel splits and joins the heads itself. In BERT it therefore needs no reshapes, which compute a shape at
    # every call. ModernBERT keeps them, since it also rotates the heads and cuts rows up before attention.
    names, joined = ("query", "key", "value"), np.array([0, 0, heads * size])  # 0 keeps a dimension
    is_plain = all(_SPLIT.match_op(match.get_op(name)) for name in names)
    query, key, value = (
        match.get_op(name).input[0] if is_plain else _add(graph, "Reshape", match.get_tensor(name), joined)
        for name in names
    )
    # The kernel broadcasts a bias over rows and heads, but not over query positions.
    query_shape = _add(graph, "Concat", _add(graph, "Shape", query, start=1, end=2), np.array([1]), axis=0)
    bias = _add(graph, "Expand", match.get_tensor("bias"), query_shape)
    attributes = {"num_heads": heads, "scale": match.get_op("scale").get_tensor_value()}
    mixed = _add(graph, "MultiHeadAttention", query, key, value, "", "", bias, domain=DOMAIN, **attributes)
    return mixed if is_plain else _add(graph, "Reshape", mixed, match.get_tensor("shape"))


_PRODUCT = _op("MatMul", _op("Reshape", "x", _constant()), "kernel")
_BIASED = _op("Reshape", _op("Add", _PRODUCT, _constant("bias")), "_")
_SPLIT = GraphMatcher(_op("Reshape", _BIASED, "_"))
_DEVIATION = _op("Sqrt", _op("Add", _op("ReduceMean"), _constant("epsilon")))
_NORMED = _op("Mul", _op("Sub", "x", _op("ReduceMean")), _op("Mul", _op("Reciprocal", _DEVIATION), _constant("gamma")))
_ERF, _TANH = _op("Erf", _op("Mul", "x", _constant()), name="erf"), _op("Tanh", _op("Mul", "x", _op("Add")))
_SCORES = _op("MatMul", _op("Transpose", _op("Mul", "query", _constant("scale"))), _op("Transpose", "key"))
_MIXED = _op("MatMul", _op("Softmax", _op("Add", _SCORES, "bias")), _op("Transpose", "value"))

_RULES: list[tuple[OpTypePattern, Callable[[Graph, MatchResult, str], str | None]]] = [
    (_op("Reshape", _op("Transpose", _MIXED, name="mixed"), "shape"), _attention),
    (_op("Add", _NORMED, _constant("beta")), _layer_norm),
    (_NORMED, _layer_norm),
    *((_op("Mul", _op("Mul", "_", _constant()), _op("Add", curve, _constant())), _gelu) for curve in (_ERF, _TANH)),
    (_BIASED, _dense),
    (_op("Reshape", _PRODUCT, "_"), _dense),
]
