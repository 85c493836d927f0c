"""Compiling a world from a description: specify, write, test, and repair from what failed."""
