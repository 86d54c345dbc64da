"""Files in, examples or TFRecords out. These are commands, not an importable interface."""
