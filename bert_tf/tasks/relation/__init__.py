"""The relation between two marked entities."""
