"""How good a model is on labelled rows: its scores with their uncertainty, its calibration, and a report."""
