"""Distillation of an embedding model: the student learns to give the teacher's vectors."""
