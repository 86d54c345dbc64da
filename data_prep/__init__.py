"""The commands that turn text into a vocabulary and into pretraining records."""
