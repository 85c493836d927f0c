"""The `prowl bench` commands."""
