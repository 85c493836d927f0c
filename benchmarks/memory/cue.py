"""In this test world a cue is shown once, and decides what a choice pays some steps later."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

FORMS = ("choice", "lever", "classes")


class Cue(gymnasium.Env[np.ndarray, Any]):
    """The agent sees the cue, a gate and a meaningless random number. The action at the open gate ends the episode.

    That action pays 1 if it is on the cue's side, and -1 on the other. Nothing but the past tells the side, or when
    the gate will open. A `lever` is continuous, and pays in proportion. With `classes` the observation is discrete.
    """

    def __init__(self, delay: int = 10, form: str = "choice") -> None:
        if form not in FORMS or type(delay) is not int or delay < 1:
            raise ValueError(f"form must be one of {', '.join(FORMS)}, and delay a whole number from 1 up")
        self.delay, self.form = delay, form
        self.action_space = spaces.Box(-1, 1, (1,)) if form == "lever" else spaces.Discrete(2)
        self.observation_space = spaces.MultiDiscrete([3, 2, 4]) if form == "classes" else spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.side, self.time = int(self.np_random.choice([-1, 1])), 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        chosen = float(np.clip(action[0], -1, 1)) if self.form == "lever" else 2.0 * int(action) - 1
        at_gate, self.time = self.time == self.delay, self.time + 1
        return self._observation(), self.side * chosen * at_gate, at_gate, False, {}

    def _observation(self) -> np.ndarray:
        cue, gate = self.side * (self.time == 0), self.time == self.delay
        if self.form == "classes":
            return np.array([cue + 1, gate, self.np_random.integers(4)])
        return np.array([cue, gate, self.np_random.uniform(-1, 1)], np.float32)
