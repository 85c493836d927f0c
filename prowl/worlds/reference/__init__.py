"""Stepping a simulator, reading its state and describing it as a spec."""
