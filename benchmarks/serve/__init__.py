"""This benchmark loads live play with simulated people."""
