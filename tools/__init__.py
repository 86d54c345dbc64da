"""Support for working on the project. None of it is installed."""
