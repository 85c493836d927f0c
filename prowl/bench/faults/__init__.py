"""`prowl bench faults`: faults injected into single stages of a small run."""
