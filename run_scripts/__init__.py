"""Flags in, library calls out. These are commands, not an importable interface."""
