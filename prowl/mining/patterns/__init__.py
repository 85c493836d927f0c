"""Patterns say in plain words where a world model is wrong.

`steps` lays real steps out as tables, and `errors` sorts the model's errors on them into events and drift. `slices`
searches a table for the ranges in which errors gather, `likeness` tells a rule from chance, and `costs` weighs errors.
`finding` puts these together, and `wording` writes the result.
"""
