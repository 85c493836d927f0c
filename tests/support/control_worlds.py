"""References for the dense model and value gradients."""

import gymnasium
import numpy as np
from toy_worlds import Toy, box


class Haul(gymnasium.Env):
    """A slow cart. Its reward grows to 1 with the distance hauled, but pulling costs what backing up pays.

    Only a learner that looks over 40 steps ahead will haul. Backing up earns under 100, and hauling over 400.
    """

    observation_space, action_space = box(0, 1, 1), box(-1, 1, 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(0, 0.2), 0
        return np.array([self.place], np.float32), {}

    def step(self, action):
        self.place, self.time = float(np.clip(self.place + 0.00375 * action[0] + 0.00325, 0, 1)), self.time + 1
        return np.array([self.place], np.float32), self.place - 0.15 * float(action[0]), False, self.time >= 500, {}


class Seesaw(Toy):
    """Two riders who see the same thing, and share a reward for leaning opposite ways."""

    observations = {"rider_0": box(-9, 9, 1), "rider_1": box(-9, 9, 1)}  # noqa: RUF012
    actions = dict.fromkeys(observations, box(-1, 1, 1))

    def begin(self):
        self.tilt = self.random.uniform(-1, 1)

    def move(self, actions):
        self.tilt = 0.5 * self.tilt + 0.25 * float(actions["rider_1"][0] - actions["rider_0"][0])
        return dict.fromkeys(actions, self.tilt)

    def observe(self, agent):
        return np.array([self.tilt], np.float32)


class Traffic(gymnasium.Env):
    """A table of its own place and then four others', in any order. It ends when it moves to where one of them is."""

    observation_space, action_space = box(-9, 9, 5, 2), gymnasium.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._deal(), {}

    def step(self, action):
        hit = (np.linalg.norm(self.table[1:] - [action - 1, 0], axis=1) < 0.45).any()
        self.time += 1
        return self._deal(), float(not hit), bool(hit), self.time >= 20, {}

    def _deal(self):
        self.table = self.np_random.uniform(-2, 2, (5, 2)).astype(np.float32)
        return self.table


class Road(gymnasium.Env):
    """A car that is paid for its speed, and may crash above 0.8. Its info tells both."""

    observation_space, action_space = box(0, 1, 1), box(-1, 1, 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.time = self.np_random.uniform(0.2, 0.7), 0
        return np.array([self.speed], np.float32), {}

    def step(self, action):
        self.speed, self.time = float(np.clip(self.speed + 0.2 * action[0], 0, 1)), self.time + 1
        crashed = bool(self.speed > 0.8 and self.np_random.random() < 0.3)
        info = {"crashed": crashed, "km/h": 100 * self.speed, "driver": "Ada"}
        return np.array([self.speed], np.float32), self.speed, crashed, self.time >= 20, info


def dawdle(observation, action, reward, info):
    return reward - info["km/h"] / 50
