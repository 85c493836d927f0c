"""Who plays in the reference, and how their episodes are recorded."""
