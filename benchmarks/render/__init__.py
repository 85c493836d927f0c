"""This benchmark scores both kinds of renderer."""
