"""The fine-tuning sequence, the one training loop, and what that needs: the optimizer and the run folder."""
