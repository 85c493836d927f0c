"""The console, live play and `prowl up`."""
