"""A world model imagines from a bank of real states."""

from collections.abc import Sequence

import torch

from world_model.data.episode import Episode
from world_model.data.state import State
from world_model.data.timeline import Timeline

_RESETS, _NUMBERS = 1024, 4_000_000


def start_states(timeline: Timeline, episodes: Sequence[Episode], middles: int, seed: int) -> State:
    """Picks first states, and then up to so many from the middle of episodes. A large world gets fewer of both."""
    generator = torch.Generator().manual_seed(seed)
    numbers = timeline.values[0].numel() * (1 + timeline.history)
    fit = min(1.0, _NUMBERS / (numbers * (_RESETS + middles)))
    pools = (
        (timeline.firsts[torch.tensor([not episode.restored for episode in episodes])], _RESETS),
        (timeline.transitions[timeline.step[timeline.transitions] > 0], middles),
    )
    rows = [pool[torch.randperm(len(pool), generator=generator)[: max(1, int(most * fit))]] for pool, most in pools]
    return timeline.states(torch.cat(rows))
