"""Measuring a model's predictions against real episodes."""
