"""Stepping a learned world: the server that applies a model's predictions, the views, and checkpoints."""
