"""Writes a LiteRT (TensorFlow Lite) file, which runs without TensorFlow on phones and small servers.

LiteRT's C++ ignores the log level, so standard error is silenced around it. Its errors still come as exceptions.
"""

from collections.abc import Callable

import tensorflow as tf

from bert_tf import InputError, files
from bert_tf.export import export_folder
from bert_tf.export.saved_model import ID_INPUTS
from bert_tf.progress import silenced_stderr
from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Arrays

MARKER = "model.tflite"


def write(model: Model, folder: str, int8: bool = False) -> None:
    """`int8` is dynamic-range quantization, which needs no calibration data."""
    root = tf.Module()
    root.weights = [variable.value for variable in model.variables.values()]
    serve = tf.function(lambda **inputs: model.network.serve(inputs), autograph=False)
    function = serve.get_concrete_function(**ID_INPUTS)
    if any(op.type.endswith("While") for op in function.graph.get_operations()):  # only an LSTM loops
        raise InputError("LiteRT cannot hold this model's LSTM. Use --format=saved_model or onnx.")
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], root)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    with files.writing(files.join(folder, MARKER)) as stream, silenced_stderr():
        stream.write(converter.convert())
    export_folder.describe(model, folder)


def load(folder: str) -> Callable[[Arrays], Arrays]:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=files.read_bytes(files.join(folder, MARKER))).get_signature_runner()

    def run(inputs: Arrays) -> Arrays:
        with silenced_stderr():
            return dict(runner(**inputs))

    return run
