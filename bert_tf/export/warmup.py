"""Writes the requests that TensorFlow Serving replays as it loads a model, so that no user gets the slow first call.

These `PredictionLog` messages are encoded by hand, since their package installs tensorflow over tensorflow-tpu.
"""

from collections.abc import Mapping

import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue

from bert_tf import files

NAME = "tf_serving_warmup_requests"


def write(folder: str, requests: Mapping[str, Mapping[str, object]]) -> None:
    """`requests` has the inputs for each signature."""
    with tf.io.TFRecordWriter(files.join(folder, NAME)) as writer:
        for signature, inputs in requests.items():
            request = _field(1, _field(3, signature.encode()))  # PredictRequest.model_spec.signature_name
            for name, value in inputs.items():  # PredictRequest.inputs, a map
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += _field(2, _field(1, name.encode()) + _field(2, tensor))
            writer.write(_field(6, _field(1, request)))  # PredictionLog.predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """Encodes a length-delimited protobuf field, by changing the tag byte of a BytesValue."""
    return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]
