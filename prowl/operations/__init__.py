"""What a person asks for: running, checking, evaluating, status, exports and upkeep."""
