"""This package has a language model write a reference from a description, and then tests and repairs it."""
