"""Reads the TFRecords that pretraining trains on. `data_prep` writes them."""
