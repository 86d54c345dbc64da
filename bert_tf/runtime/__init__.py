"""Runs a model on examples, with TensorFlow or ONNX Runtime."""
