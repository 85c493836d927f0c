"""This package builds references, describes them, and holds all contact with them."""
