"""A file for each model family that transformers knows."""
