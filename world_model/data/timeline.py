"""Episodes laid end to end as tensors, so that any batch of states or windows is one lookup."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from world_model.data.episode import Episode, pad_last_step
from world_model.data.spec import WorldSpec
from world_model.data.state import ABSENT, ALIVE, TERMINATED, TRUNCATED, State

_ENTITIES_PER_PASS = 16_384


def batches(rows: Tensor, entities: int) -> tuple[Tensor, ...]:
    """As many rows at a time as one forward pass takes comfortably."""
    return rows.split(max(1, _ENTITIES_PER_PASS // entities))


@dataclass(frozen=True)
class Windows:
    """Real starts with what followed. `valid_BT` is false past the end of a start's episode."""

    start: State
    actions_BTPA: Tensor
    values_BTNF: Tensor  # after each action
    status_BTN: Tensor
    rewards_BTP: Tensor
    valid_BT: Tensor
    observed_BTN: Tensor | None = None  # It is false where the values after an action weren't recorded.

    def observed(self, step: int) -> Tensor:
        """Returns the [B, N] mask of the entities whose values after this step were recorded."""
        if self.observed_BTN is None:
            return torch.ones_like(self.status_BTN[:, step], dtype=torch.bool)
        return self.observed_BTN[:, step]

    def to(self, device: torch.device) -> "Windows":
        return Windows(**{name: value.to(device) for name, value in vars(self).items() if value is not None})


class Timeline:
    """Each row is one state of one episode, with the step that was taken from it."""

    def __init__(self, spec: WorldSpec, episodes: Sequence[Episode]) -> None:
        def joined(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays))

        self.history = spec.history
        self.values = joined([episode.values for episode in episodes])
        self.status = joined([_status(episode) for episode in episodes])
        self.actions = joined([pad_last_step(episode.actions) for episode in episodes])
        self.rewards = joined([pad_last_step(episode.rewards) for episode in episodes])
        self.step = joined([np.arange(len(episode) + 1) for episode in episodes])
        self.remaining = joined([np.arange(len(episode), -1, -1) for episode in episodes])
        self.tiles = joined([episode.tiles[None] for episode in episodes])
        self.episode = (self.step == 0).cumsum(0) - 1
        self.transitions = torch.nonzero(self.remaining > 0)[:, 0]  # the rows that have a next state
        self.firsts = torch.nonzero(self.step == 0)[:, 0]
        self.observed = joined([_observed(episode) for episode in episodes])

    def states(self, rows_B: Tensor) -> State:
        step_B, past_BH = self.step[rows_B], self.preceding(rows_B)
        happened_BH = torch.arange(self.history) < step_B[:, None]
        past_actions_BHPA = self.actions[past_BH] * happened_BH[..., None, None]
        return State(
            self.values[rows_B],
            self.status[rows_B],
            self.values[past_BH],
            past_actions_BHPA,
            step_B,
            self.tiles[self.episode[rows_B]],
        )

    def rows_of(self, states: State) -> Tensor:
        """Returns a row that holds each of these states at the same step of an episode, or -1 if none does."""

        def keys(step_B: Tensor, values_BNF: Tensor) -> Iterator[tuple[int, bytes]]:
            return zip(step_B.tolist(), (values.tobytes() for values in values_BNF.numpy()), strict=True)

        rows = {key: row for row, key in enumerate(keys(self.step, self.values))}
        return torch.tensor([rows.get(key, -1) for key in keys(states.step_B, states.values_BNF)])

    def spread(self, most: int) -> Tensor:
        """So many of the transitions, evenly."""
        count = len(self.transitions)
        return self.transitions[torch.linspace(0, count - 1, min(count, most)).long()]

    def preceding(self, rows_B: Tensor) -> Tensor:
        """[B, H]: the row of each step of a state's history, newest first. An episode's first step repeats."""
        return rows_B[:, None] - torch.minimum(torch.arange(1, self.history + 1), self.step[rows_B][:, None])

    def following(self, rows_B: Tensor, steps: int) -> Tensor:
        """[B, T]: the row of each step of a window. An episode's last step repeats."""
        return rows_B[:, None] + torch.minimum(torch.arange(steps), self.remaining[rows_B][:, None] - 1)

    def windows(self, rows_B: Tensor, steps: int) -> Windows:
        rows_BT = self.following(rows_B, steps)
        return Windows(
            start=self.states(rows_B),
            actions_BTPA=self.actions[rows_BT],
            values_BTNF=self.values[rows_BT + 1],
            status_BTN=self.status[rows_BT + 1],
            rewards_BTP=self.rewards[rows_BT],
            valid_BT=torch.arange(steps) < self.remaining[rows_B][:, None],
            observed_BTN=self.observed[rows_BT + 1],
        )


def _observed(episode: Episode) -> np.ndarray:
    observed = np.ones(episode.alive.shape, bool)
    for state, slot in episode.unobserved:
        observed[state : state + 1, slot] = False
    return observed


def _status(episode: Episode) -> np.ndarray:
    status = np.full(episode.alive.shape, ABSENT, dtype=np.int64)
    participants = status[1:, : episode.terminated.shape[1]]
    participants[np.maximum.accumulate(episode.truncated)] = TRUNCATED
    participants[np.maximum.accumulate(episode.terminated)] = TERMINATED
    status[episode.alive] = ALIVE
    return status
