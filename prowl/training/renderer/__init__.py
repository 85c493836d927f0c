"""The renderer is trained and scored on frames that the reference draws from stored states."""
