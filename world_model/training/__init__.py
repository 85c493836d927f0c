"""Training a model on the DeepSpeed engine."""
