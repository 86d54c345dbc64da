"""Runs a trained model to get predictions, vectors and BERTScore."""
