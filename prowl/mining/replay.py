"""A player here repeats an imagined episode in the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prowl.worlds.playing.players import Player, by_agent
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId
from world_model.data.state import ALIVE
from world_model.networks.model import SimulationModel

_LOST = 3  # times the tolerance


class ReplayPlayer:
    """Repeats the imagined actions for as long as the reference follows the imagined states.

    Once it doesn't, those actions answer a situation that never came, so the agents take over and
    the remaining steps are still useful. A reference that a seed can't reproduce is therefore
    played closed-loop from its first step.
    """

    def __init__(
        self,
        model: SimulationModel,
        actions: np.ndarray,
        values: np.ndarray,
        status: np.ndarray,
        tolerance: float,
        agents: Player,
    ) -> None:
        self._spec, self._agents = model.spec, agents
        self._actions, self._values, self._alive = actions, values, status == ALIVE
        self._allowed = np.full(len(model.spec.columns), 0.5, np.float32)
        self._allowed[model.encoder.continuous.numpy()] = _LOST * tolerance * model.encoder.std.numpy()
        self.replayed, self._following = 0, True

    def begin(self, seed: int) -> None:
        self._agents.begin(seed)
        self.replayed, self._following = 0, True

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        own, step = self._agents.act(frame), self.replayed
        self._following = (
            self._following
            and step < len(self._actions)
            and np.array_equal(frame.alive, self._alive[step])
            and bool((np.abs(frame.values - self._values[step])[frame.alive] <= self._allowed).all())
        )
        if not self._following:
            return own
        self.replayed += 1
        return by_agent(self._spec, self._actions[step], frame.observations)
