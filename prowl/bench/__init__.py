"""Each benchmark returns its figures, and asserts nothing. Only `prowl bench` loads this package."""
