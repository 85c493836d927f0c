"""Training and scoring the renderer, on frames that the reference draws from stored states."""
