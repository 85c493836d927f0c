"""This package serves the console, live play and `prowl up`."""
