"""Reads and writes checkpoints, with a module for each format."""
