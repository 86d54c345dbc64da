"""Knowledge distillation: trains a small student model on a teacher's soft targets."""
