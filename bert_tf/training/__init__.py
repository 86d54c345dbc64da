"""The one training loop, and what it needs: the optimizer, the settings and the run folder."""
