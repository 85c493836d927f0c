"""These modules draw a real episode beside its prediction."""
