"""`python -m benchmarks mining` measures whether mining gives better real agents than their own play does."""
