"""Worlds into which a fault can be planted, so that a model of the plain world is wrong in one known place."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Field(gymnasium.Env):
    """A walker on a plane, with a dial that follows its last move.

    With `fault="wind"` it is pushed along x where y is between 0.3 and 0.7. With `fault="toll"` it is fined where x is
    under -0.5 and y under 0. With `fault="gravity"` it is pulled down everywhere. Where y is over 0.3, "gusts" push
    it along x at random, and "ripples" do so by a rule that is too fine to learn.
    """

    def __init__(self, fault="", reach=3.0):
        self.fault = fault
        self.observation_space = spaces.Dict(
            place=spaces.Box(-reach, reach, (2,), np.float32), dial=spaces.Box(-1, 1, (1,), np.float32)
        )
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.dial, self.time = self.np_random.uniform(-1, 1, 2), 0.0, 0
        return self.observe(), {}

    def step(self, action):
        x, y = self.place
        reward = self.pay(x) - 4 * (self.fault == "toll" and x < -0.5 and y < 0)
        push = (0.2 * (self.fault == "wind" and 0.3 < y < 0.7), -0.15 * (self.fault == "gravity"))
        if self.fault in ("gusts", "ripples") and y > 0.3:
            push = (0.2 * np.sin(self.np_random.uniform(0, 2 * np.pi) if self.fault == "gusts" else 150 * y), 0)
        self.place = np.clip(self.place + 0.1 * np.asarray(action) + push, -3, 3)
        self.dial, self.time = float(action[0]) / 2, self.time + 1
        return self.observe(), float(reward), False, self.time >= 10, {}

    def pay(self, x):
        return -abs(x)

    def observe(self):
        return {"place": self.place.astype(np.float32), "dial": np.array([self.dial], np.float32)}


class Slope(Field):
    """Its pay has no kink. A briefly trained model rounds one off, which is a fault too, though not a planted one."""

    def pay(self, x):
        return -x


class Barren(Field):
    """It never pays, so no cycle can improve its agents."""

    def pay(self, x):
        return 0.0


class Road(gymnasium.Env):
    """Two cars, each a row of a position and a speed. With `crashes`, speeding up within 0.3 of the other ends it."""

    observation_space, action_space = spaces.Box(-9, 9, (2, 2), np.float32), spaces.Discrete(3)

    def __init__(self, crashes=False):
        self.crashes = crashes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cars, self.time = self.np_random.uniform(0, 2, (2, 2)), 0
        return self.cars.astype(np.float32), {}

    def step(self, action):
        crashed = bool(self.crashes and action == 2 and self.cars[1, 0] < 0.3)
        self.cars = self.cars + 0.05 * (action - 1) * np.array([[1, 1], [-1, 0]])
        self.time += 1
        return self.cars.astype(np.float32), float(self.cars[0, 1]), crashed, self.time >= 10, {"crashed": crashed}


class Ledge(Field):
    """Every episode ends at its fourth step, and each step pays more than the last."""

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, float(self.time), self.time == 4, False, {}


# The settings of a run whose model trains too briefly to learn that ending.
LEDGE = [
    "world.name=faulty_worlds:Ledge",
    "world.max_steps=20",
    "finetune.base_steps=1",
    "finetune.steps=1",
    "mining.forgive_chance=false",
    "promotion.mode=manual",
    "test.episodes=0",
]
