"""Small worlds whose numbers have a habit that a model must get right."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Rail(gymnasium.Env):
    """A cart that moves by a fifth of its action, and pays for its distance from the middle."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,))
    length = 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.time = self.np_random.uniform(-2, 2), 0
        return self.seen(), {}

    def seen(self):
        return np.array([self.at], np.float32)

    def move(self, push):
        """Returns the reward, and whether the episode terminates."""
        self.at += 0.2 * push
        return -abs(self.at), False

    def step(self, action):
        (reward, ended), self.time = self.move(float(action[0])), self.time + 1
        return self.seen(), reward, ended, self.time >= self.length and not ended, {}


class Nanorail(Rail):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def seen(self):
        return np.array([self.at * 1e-9, 7.0], np.float32)


class Dial(Rail):
    """It reads degrees, and turns by 20 to 30 of them in a step."""

    def seen(self):
        return np.array([100 * self.at % 360], np.float32)

    def move(self, push):
        self.at += 0.25 + 0.05 * push
        return np.cos(np.radians(100 * self.at)), False


class Blackout(Rail):
    """Beyond 2 it collapses, at a huge cost, and its last observation is a placeholder."""

    def move(self, push):
        reward, _ = super().move(push)
        if abs(self.at) <= 2:
            return reward, False
        self.at = 99.0
        return -20_000.0, True


class Lottery(Rail):
    """One step in 50 also pays 5,000, but only right of the middle."""

    def move(self, push):
        wins = self.at > 0 and self.np_random.random() < 0.02
        return super().move(push)[0] + 5000 * wins, False


class Timer(Rail):
    """It reports its time limit as an ending."""

    length = 40

    def step(self, action):
        observation, reward, _, over, info = super().step(action)
        return observation, reward, over, False, info


class Hidden(Rail):
    """Pushing costs a little, and only the far end pays. Friction keeps random play near the start."""

    length = 40

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0.0
        return self.seen(), {}

    def move(self, push):
        self.at = 0.95 * self.at + 0.2 * push
        return (abs(self.at) > 2.6) - 0.02 * push**2, False


class Cells(gymnasium.Env):
    """A walker and a prize on a line of cells, given as floats. Standing next to the prize pays."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells, self.time = self.np_random.integers(0, 10, 2), 0
        return self.cells.astype(np.float32), {}

    def step(self, action):
        reward = float(abs(self.cells[0] - self.cells[1]) == 1)
        self.cells[0], self.time = np.clip(self.cells[0] + action - 1, 0, 9), self.time + 1
        return self.cells.astype(np.float32), reward, False, self.time >= 20, {}
