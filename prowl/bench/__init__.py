"""Benchmarks. Each returns its figures, and asserts nothing."""
