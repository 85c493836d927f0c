"""The registry: what exists, where it came from and what it cost, in SQL."""
