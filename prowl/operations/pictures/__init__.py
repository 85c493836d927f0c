"""Pictures and animations of a real episode beside its prediction."""
