"""The benchmarks share these ways of opening workspaces and printing reports."""
