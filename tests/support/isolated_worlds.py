"""Simulators for a Python that has no Prowl."""

import ctypes
import enum
import importlib.util
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
from gymnasium import spaces
from habit_worlds import Bead


class Mood(enum.IntEnum):
    CALM = 3


class Troubled(Bead):
    """Its third step fails in odd seeds. It starts a server of its own, and writes both processes' ids to a file."""

    def __init__(self, how, pids):
        assert importlib.util.find_spec("prowl") is None
        self.how = how
        self.server = subprocess.Popen(["sleep", "60"], start_new_session=True)
        with open(pids, "a") as file:
            print(os.getpid(), self.server.pid, file=file)

    def reset(self, *, seed=None, options=None):
        self.fails = seed % 2
        return super().reset(seed=seed)

    def force(self, action):
        if self.fails and self.time == 2:
            self.solve()
        return super().force(action)

    def solve(self):
        if self.how == "crashes":
            ctypes.string_at(0)
        if self.how == "hangs":
            ctypes.PyDLL(None).sleep(60)
        raise RuntimeError("the solver diverged")


class Assorted(Bead):
    """It gives values of many types, and draws."""

    observation_space = spaces.Dict(
        at=spaces.Box(-9, 9, (1, 1), np.float64),
        parts=spaces.Tuple([spaces.Discrete(5, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        orders=spaces.Text(9),
    )
    render_mode = None

    def observe(self):
        parts = Mood.CALM, np.array([1, 2], np.uint8), np.array([True, False])
        return OrderedDict(at=np.array([[self.at]]), parts=parts, orders=np.str_("home"))

    def step(self, action):
        return *super().step(action)[:4], {"speed": np.float16(2), "late": np.bool_(True), "file": Path(sys.prefix)}

    def action_masks(self):
        return [self.at > 0, True, self.at <= 0]

    def render(self):
        return np.full((8, 8, 3), self.time, np.uint8)[::-1] if self.render_mode == "rgb_array" else None


def misbuilt():
    return os()
