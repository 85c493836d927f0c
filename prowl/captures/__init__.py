"""Recordings as tables, with a row for each episode, step and entity: importing and exporting them."""
