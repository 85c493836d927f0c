"""This benchmark compiles descriptions with a language model."""
