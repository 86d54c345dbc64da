"""Batches examples and shards them among devices, in `tf.data`, for training and prediction."""
