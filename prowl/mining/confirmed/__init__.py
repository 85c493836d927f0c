"""Failures that the reference has confirmed: their scores, kinds, sets and statuses."""
