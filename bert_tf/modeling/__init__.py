"""BERT itself, in `keras.ops` alone, so that it runs on any Keras backend. Start at encoder.py."""
