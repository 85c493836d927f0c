"""These are the `prowl bench` commands."""
