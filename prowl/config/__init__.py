"""Settings: their schema, presets, loading and checks."""
