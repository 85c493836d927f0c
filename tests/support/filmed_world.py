"""A simulator with no adapter, whose only pictures are those of its own `render()`."""

import gymnasium
import numpy as np
from gymnasium import spaces

_WAYS = {"NOOP": (0, 0), "LEFT": (-1, 0), "RIGHT": (1, 0), "UP": (0, -1), "DOWN": (0, 1)}


def place_in(frame):
    """Where the red puck is, from -1 to 1."""
    red = np.clip(frame[..., 0].astype(float) - frame[..., 2] - 40, 0, None)
    rows, columns = (np.indices(red.shape) * red).sum((1, 2)) / red.sum() + 0.5
    return (np.array([columns / red.shape[1], rows / red.shape[0]]) - 0.5) / 0.4


class Puck(gymnasium.Env):
    """It is paid for being near the middle. The floor has a shade that no observation tells."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(len(_WAYS))

    def __init__(self, form="rgb"):
        self.form = form

    def get_action_meanings(self):
        return list(_WAYS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.floor, self.time = self.np_random.uniform(-0.9, 0.9, 2), self.np_random.integers(20, 120), 0
        return self.at.astype(np.float32), {}

    def step(self, action):
        self.at, self.time = np.clip(self.at + 0.15 * np.array(list(_WAYS.values())[action]), -1, 1), self.time + 1
        return self.at.astype(np.float32), -float(np.abs(self.at).sum()), False, self.time == 15, {}

    def render(self):
        if self.render_mode != "rgb_array" or self.form == "none":
            return None
        frame = np.full((96, 96, 3), self.floor, np.uint8)
        places = (np.indices((96, 96))[::-1].transpose(1, 2, 0) - 47.5) / 38.4
        frame[np.square(places - self.at).sum(-1) < 0.04] = (250, 40, 0)
        forms = {
            "rgb": frame,
            "floats": frame / 255,
            "rgba": np.dstack([frame, np.full((96, 96), 255, np.uint8)]),
            "floats_to_255": frame * 1.0,
            "colours_first": frame.transpose(2, 0, 1),
        }
        return forms[self.form]
