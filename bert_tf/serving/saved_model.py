"""The SavedModel, for TensorFlow Serving and for `tf.saved_model.load`."""

from collections.abc import Callable

import tensorflow as tf

from bert_tf.model import Model
from bert_tf.tasks.base import Arrays

MARKER = "saved_model.pb"
ID_INPUTS = {name: tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "input_mask", "segment_ids")}


def write(model: Model, folder: str) -> None:
    root = tf.Module()
    root.weights = [variable.value for variable in model.variables.values()]
    serve = tf.function(lambda **inputs: model.task.serve(model.network, inputs), autograph=False)
    tf.saved_model.save(root, folder, signatures={"serving_default": serve.get_concrete_function(**ID_INPUTS)})


def load(folder: str) -> Callable[[Arrays], Arrays]:
    loaded = tf.saved_model.load(folder)
    return lambda inputs: {name: v.numpy() for name, v in loaded.signatures["serving_default"](**inputs).items()}
