"""Text to token ids and back to characters. Nothing here imports TensorFlow or Keras."""
