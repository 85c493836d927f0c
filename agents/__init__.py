"""Policies, and their training by RLlib inside a learned world. See `world_model` for tensor suffixes."""
