"""This benchmark has a world of its own, in which a cue must be remembered."""
