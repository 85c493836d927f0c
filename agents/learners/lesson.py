"""What one stage of self-play is asked to do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.doubt import DoubtPrice
from agents.recollection import Memories
from agents.settings import AgentsConfig
from world_model.simulation.checkpoint import Checkpoint

_SETTLING = ((0.0, 0.5, 1.0), (1.0, 1.0, 0.3))  # points of progress, and the pace at each


@dataclass(frozen=True)
class Lesson:
    """It is plain data, which RLlib sends to every runner and learner."""

    world: Checkpoint
    settings: AgentsConfig
    steps: int  # imagined joint steps
    seed: int
    discount: float
    progress: float = 0.0  # the share of the budget that is spent. Exploration and the learning rate fall with it.
    league: Sequence[tuple[Checkpoint, float]] = ()  # frozen opponents, each with its chance of being played
    doubt: DoubtPrice | None = None
    anchor: tuple[Checkpoint, float] | None = None  # PPO: agents to stay near, and the weight of the KL from them
    memories: Memories | None = None  # at each of the world's starts. Without them, the starts' own past is recalled.

    @property
    def pace(self) -> float:
        """This multiplies the rates of learning. At a constant pace the last versions jump about as the first do."""
        return float(np.interp(self.progress, *_SETTLING))

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate * self.pace

    def worlds_on_a_runner(self, seats_in_a_world: int) -> int:
        return math.ceil(self.settings.worlds(seats_in_a_world) / max(1, self.settings.runners))
