"""Mining finds where the learned world is wrong. Start with `searching`, which a cycle calls."""
