"""Writes an ONNX file with the inputs and outputs of the SavedModel's `serving_default`."""

from typing import Any

import google_crc32c
import keras
import tensorflow as tf

from bert_tf import files, log
from bert_tf.checkpoints import onnx_export
from bert_tf.export import export_folder
from bert_tf.export.saved_model import ID_INPUTS
from bert_tf.modeling.layers import Tensors
from bert_tf.runtime.model import Model
from bert_tf.runtime.onnx_session import Session

MARKER = onnx_export.GRAPH
OPSET = 17


def write(model: Model, folder: str, fuse: bool = True) -> None:
    """Without `fuse`, the graph has only standard operators, so that other runtimes can run it."""
    from onnx.helper import make_opsetid
    from tf2onnx import optimizer, tf_loader, tfonnx

    from bert_tf.export import onnx_fusion
    from bert_tf.export.onnx_graph import DOMAIN, store_weights
    from bert_tf.export.onnx_unpadding import unpad

    # The converter copies a graph's constants some twenty times over, so the matrices go through it as inputs.
    matrices = {f"weights/{name}": weight for name, weight in model.variables.items() if weight.ndim == 2}

    def serve(inputs: Tensors, given: Tensors) -> Tensors:
        with keras.StatelessScope([(weight, given[name]) for name, weight in matrices.items()]):
            return model.network.serve(inputs)

    specs = {name: tf.TensorSpec(weight.shape, name=name) for name, weight in matrices.items()}
    function = tf.function(serve, autograph=False).get_concrete_function(ID_INPUTS, specs)
    inputs = {f"{name}:0": name for name in ID_INPUTS | specs}
    outputs = {tensor.name: name for name, tensor in function.structured_outputs.items()}
    frozen = tf_loader.from_function(function, list(inputs), list(outputs))
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source,
            opset=OPSET,
            extra_opset=[make_opsetid(DOMAIN, 1)] if fuse else None,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
        )
    # tf2onnx's default passes include two on reshapes that together break the attention heads' shapes.
    passes = {
        "constants": optimizer.ConstFoldOptimizer,
        "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
        "identities": optimizer.IdentityOptimizer,
    }
    graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=passes)
    if fuse:
        log.info("The graph is for ONNX Runtime on a CPU. For WebGPU, DirectML or another runtime, add --nofuse.")
        onnx_fusion.fuse(graph)
        graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=passes)
    proto = graph.make_model(model.task.name)
    store_weights(proto.graph, matrices)
    unpad(proto)
    for tensor in proto.graph.input:
        batch, length = tensor.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch", "length"
    _save(model, proto, folder)


def to_int8(model: Model, folder: str) -> None:
    import onnx

    from bert_tf.export.onnx_int8 import quantize

    proto = onnx.load(files.join(folder, MARKER))
    quantize(proto.graph)
    _save(model, proto, folder)


def _save(model: Model, proto: Any, folder: str) -> None:
    with files.writing(files.join(folder, MARKER)) as stream:
        stream.write(content := proto.SerializeToString())
    per_window, checksum = bool(model.network.windows), google_crc32c.value(content)
    settings = onnx_export.settings_to_store(model.task.settings(), model.config, per_window, checksum)
    export_folder.describe(model, folder, **settings)


def load(folder: str) -> Session:
    return Session(files.join(folder, MARKER))
