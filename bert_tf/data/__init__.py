"""From the user's files to batches: tables, each task's data sets, pretraining records and batching."""
