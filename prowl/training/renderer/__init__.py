"""The renderer learns from frames that the reference draws from stored states, or that were recorded."""
