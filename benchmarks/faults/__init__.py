"""`python -m benchmarks faults` injects faults into single stages of a small run."""
