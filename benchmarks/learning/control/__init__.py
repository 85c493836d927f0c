"""Learning on public simulators with the default settings, beside Stable-Baselines3 on the same real steps."""
