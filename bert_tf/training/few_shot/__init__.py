"""What a classifier with few labelled rows, or none, learns from: class names and unlabelled text."""
