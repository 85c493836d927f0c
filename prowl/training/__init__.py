"""Fine-tuning, self-play and the training of the renderer, as the stages call them."""
