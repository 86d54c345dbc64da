"""The one training loop, and what it needs: optimizer, devices and the run folder."""
