"""Requests that TensorFlow Serving replays as it loads a model, so that no user waits for the first, slow call.

They are its `PredictionLog` messages. Four nested fields do not justify a dependency on its protocol buffers.
"""

from collections.abc import Mapping

import tensorflow as tf

from bert_tf import files

NAME = "tf_serving_warmup_requests"


def write(folder: str, requests: Mapping[str, Mapping[str, object]]) -> None:
    """`requests` has the inputs for each signature."""
    with files.staged(files.join(folder, NAME)) as path, tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in requests.items():
            request = _field(1, _field(3, signature.encode()))  # PredictRequest.model_spec.signature_name
            for name, value in inputs.items():  # PredictRequest.inputs, a map
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += _field(2, _field(1, name.encode()) + _field(2, tensor))
            writer.write(_field(6, _field(1, request)))  # PredictionLog.predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """A tag, the length in groups of seven bits from the lowest, and the content."""
    header, length = [number << 3 | 2], len(content)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + content
