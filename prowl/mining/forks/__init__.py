"""In a fork, mining also looks for where the simulator differs from the one that played the inherited episodes.

`replays` repeats old episodes, `changes` works out what differs, and `contradictions` keeps that out of training.
"""
