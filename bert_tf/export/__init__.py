"""Exports a model to other runtimes. Start reading at exporting.py."""
