"""Spending a cycle's real steps where the learned world is likely to be wrong."""
