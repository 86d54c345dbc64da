"""Readers of the files that training and prediction take."""
