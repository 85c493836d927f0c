"""The policy networks, in plain torch."""
