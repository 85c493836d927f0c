"""Stepping several instances of the reference at once."""
