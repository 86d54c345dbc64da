"""Vectors from the bare encoder."""
