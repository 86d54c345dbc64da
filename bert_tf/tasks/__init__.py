"""What a model is asked to do. A task turns examples into features, losses, answers and metrics."""
