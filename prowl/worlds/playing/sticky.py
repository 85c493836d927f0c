"""Random play gets further when it holds its actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prowl.worlds.playing.players import Player
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId, WorldSpec

_HOLD = 0.6  # the chance of repeating the last action


class StickyPlayer:
    """It often repeats each agent's last action, since forces that are drawn afresh on every step cancel out."""

    def __init__(self, spec: WorldSpec, player: Player) -> None:
        self._player, self._masked = player, {name for name, role in spec.role_of.items() if role.mask}

    def begin(self, seed: int) -> None:
        self._player.begin(seed)
        self._random = np.random.default_rng(seed)
        self._last: dict[AgentId, Any] = {}

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        self._last = {
            name: self._last.get(name, action) if name not in self._masked and self._random.random() < _HOLD else action
            for name, action in self._player.act(frame).items()
        }
        return self._last
