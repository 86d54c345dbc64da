"""A model for another runtime, a file for each. Start at exporting.py."""
