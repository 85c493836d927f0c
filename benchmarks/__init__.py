"""These benchmarks reproduce the figures in the docs: `python -m benchmarks NAME`. They aren't in the wheel."""
