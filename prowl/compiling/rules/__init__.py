"""Compiles a description sentence by sentence into one-line rules, which asks little of the language model."""
