"""Writes a command's `--output_file` in the format that its name asks for."""
