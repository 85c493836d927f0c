"""The mining benchmark compares agents in two small worlds: one has a rare hazard, and one a local change."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.pendulum import PendulumEnv, angle_normalize
from gymnasium.wrappers import TimeLimit

_STEPS, _SPEED, _PIT_RADIUS, _CLEARANCE = 20, 0.1, 0.15, 0.3
_PENDULUM_STEPS = 200


class Pit(gymnasium.Env[np.ndarray, np.ndarray]):
    """A walker is paid for being near a goal, and a fall into the pit ends its episode.

    It sees the offsets to both. The pit lies on the straight way to the goal in about one episode in twenty.
    """

    observation_space = spaces.Box(-5, 5, (4,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start, goal = self.np_random.uniform(-1, 1, (2, 2))
        pit = start
        while min(np.linalg.norm(pit - start), np.linalg.norm(pit - goal)) < _CLEARANCE:
            pit = self.np_random.uniform(-1, 1, 2)
        self.offsets, self.time = np.stack([goal, pit]) - start, 0
        return self.offsets.astype(np.float32).ravel(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.offsets, self.time = self.offsets - _SPEED * np.clip(action, -1, 1), self.time + 1
        to_goal, to_pit = np.linalg.norm(self.offsets, axis=1)
        fell = bool(to_pit < _PIT_RADIUS)
        return self.offsets.astype(np.float32).ravel(), float(1 - to_goal / 3), fell, self.time >= _STEPS, {}


class _ReversedPendulum(PendulumEnv):
    def __init__(self, reversed_share: float) -> None:
        super().__init__()
        self.reversed_from = np.pi * (1 - reversed_share)  # in radians from upright

    def step(self, action: np.ndarray) -> Any:
        return super().step(-action if abs(angle_normalize(self.state[0])) > self.reversed_from else action)


def pendulum(reversed_share: float = 0.0) -> gymnasium.Env[Any, Any]:
    """Returns Gymnasium's `Pendulum-v1`, with its motor reversed in the lowest `reversed_share` of its circle."""
    return TimeLimit(_ReversedPendulum(reversed_share), _PENDULUM_STEPS)
