"""Examples to batches, and batches to devices, in pure `tf.data`. Training and prediction share it."""
