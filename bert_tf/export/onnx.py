"""An ONNX file, with the inputs and outputs of the SavedModel's `serving_default`."""

from collections.abc import Callable

import tensorflow as tf

from bert_tf import InputError, files
from bert_tf.export import export_folder
from bert_tf.export.saved_model import ID_INPUTS
from bert_tf.model import Model
from bert_tf.tasks.examples import Arrays

MARKER = "model.onnx"
OPSET = 17


def write(model: Model, folder: str) -> None:
    from tf2onnx import optimizer, tf_loader, tfonnx

    if 4 * model.network.count_params() >= 2**31:
        raise InputError("This model's weights take over 2 GB, the limit of an ONNX file. Choose another --format.")
    serve = tf.function(lambda inputs: model.network.serve(inputs), autograph=False)
    function = serve.get_concrete_function(ID_INPUTS)
    inputs = {f"{name}:0": name for name in ID_INPUTS}
    outputs = {tensor.name: name for name, tensor in function.structured_outputs.items()}
    frozen = tf_loader.from_function(function, list(inputs), list(outputs))
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source,
            opset=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
        )
    # Not tf2onnx's whole list, whose two passes over reshapes together break the attention heads' shapes.
    passes = {
        "constants": optimizer.ConstFoldOptimizer,
        "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
        "identities": optimizer.IdentityOptimizer,
    }
    proto = optimizer.optimize_graph(graph, catch_errors=False, optimizers=passes).make_model(model.task.name)
    for tensor in proto.graph.input:
        batch, length = tensor.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch", "length"
    with files.writing(files.join(folder, MARKER)) as stream:
        stream.write(proto.SerializeToString())
    export_folder.describe(model, folder)


def load(folder: str) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    session = onnxruntime.InferenceSession(files.join(folder, MARKER), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
