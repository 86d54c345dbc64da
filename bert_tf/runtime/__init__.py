"""What answers rows: a Keras model or an ONNX export."""
