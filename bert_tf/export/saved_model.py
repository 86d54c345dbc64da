"""Writes a SavedModel, for TensorFlow Serving and for `tf.saved_model.load`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.export import export_folder, warmup
from bert_tf.export import text_signature as text
from bert_tf.export.graph_tokenizer import GraphTokenizer
from bert_tf.modeling.encoder import Encoder
from bert_tf.modeling.layers import Tensors, named_weights
from bert_tf.runtime.model import Model
from bert_tf.tasks.examples import Arrays, Row
from bert_tf.text.tokenizer import require_wordpiece

MARKER = "saved_model.pb"
ID_INPUTS = {name: tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "input_mask", "segment_ids")}


class _Root(tf.Module):
    variables: Any = None  # in place of tf.Module's properties, which cannot be set
    trainable_variables: Any = None


def write(model: Model, folder: str, text_signature: bool = False) -> None:
    network, root = model.network, _Root()
    text_fields = text.fields_of(model) if text_signature else {}
    if text_fields:
        root.tokenizer = GraphTokenizer(require_wordpiece(model.tokenizer, "The text signature"))

    root.weights = [variable.value for variable in model.variables.values()]
    serve = tf.function(lambda inputs: network.serve(inputs), input_signature=[ID_INPUTS], autograph=False)
    signatures = {"serving_default": serve}
    if network.exports_vectors:
        _make_reusable(root, network.encoder)
    from_ids = root.__call__ if network.exports_vectors else serve
    signatures |= {name: text.trace(model, root.tokenizer, from_ids, fields) for name, fields in text_fields.items()}
    tf.saved_model.save(root, folder, signatures)

    extras = files.join(folder, "assets.extra")  # for servers and clients; the graph needs none of these files
    export_folder.describe(model, extras)
    zeros = np.zeros((2, min(model.task.max_seq_length, 32)), np.int32)
    ids = {"input_ids": zeros, "input_mask": zeros + 1, "segment_ids": zeros}
    texts = {name: dict.fromkeys(fields, ("Warming up.", "Café, 热身。")) for name, fields in text_fields.items()}
    warmup.write(extras, {"serving_default": ids, **texts})


def _make_reusable(root: _Root, encoder: Encoder) -> None:
    """Adds the attributes that TensorFlow Hub's "reusable SavedModel" has, for fine-tuning without this library."""

    @tf.function(autograph=False)
    def call(inputs: Tensors, training: bool = False) -> Tensors:
        # The seed comes from TensorFlow, since the encoder's generator would start every process in the same state.
        return encoder(inputs, seed=tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32) if training else None)

    for training in (False, True):
        call.get_concrete_function(ID_INPUTS, training)
    root.__call__, root.regularization_losses = call, []
    root.variables = root.trainable_variables = [variable.value for variable in named_weights(encoder).values()]


def load(folder: str) -> Callable[[Arrays], Arrays]:
    loaded = tf.saved_model.load(folder)
    return lambda inputs: {name: v.numpy() for name, v in loaded.signatures["serving_default"](**inputs).items()}


def check_text(model: Model, folder: str, rows: list[Row]) -> float:
    """Returns the largest difference between the text signatures and `predict` or `embed` on these rows."""
    loaded, differences = tf.saved_model.load(folder), []
    for name, fields in text.fields_of(model).items():
        samples = [{field: row.get(field, row["text"]) for field in fields} for row in rows]
        differences.append(text.difference(model, loaded.signatures[name], samples))
    return float(np.max(differences))  # np.max, since it keeps a NaN
