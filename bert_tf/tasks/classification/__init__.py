"""One class for a text or a pair, or any number of classes."""
