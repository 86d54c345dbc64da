"""Stored weights, a file per format."""
