"""A small world for judging the copy, and policies for it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Rail(gymnasium.Env):
    """A cart is paid for being near the middle. Past the end of the rail, the solver raises."""

    observation_space = spaces.Box(-4, 4, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, end=4.0, label=""):
        self.end = end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = float(self.np_random.uniform(-1, 1)), 0
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x, self.t = self.x + 0.1 * float(np.clip(action[0], -1, 1)), self.t + 1
        if self.x > self.end:
            raise RuntimeError("the solver diverged")
        return np.array([self.x], np.float32), 1 - self.x**2, False, self.t >= 20, {"t": self.t}


def home(observation):
    return np.clip(-5 * observation, -1, 1)


def left(observation):
    return np.array([-1.0])


def right(observation):
    return np.array([1.0])


def by_the_clock(observation, info):
    return np.array([0.0 if abs(observation[0]) <= 1 and not info else info["t"] / 100])
