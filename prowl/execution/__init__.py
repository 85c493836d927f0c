"""Where work runs: Ray, DeepSpeed ranks, and the instances of the reference that play episodes."""
