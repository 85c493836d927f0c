"""The registry records in SQL what exists, where it came from and what it cost."""
