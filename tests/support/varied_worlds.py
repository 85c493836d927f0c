"""References whose arguments change how they behave, and not what their agents see."""

import gymnasium
import numpy as np
from control_worlds import Traffic
from toy_worlds import Homing, box

from prowl.worlds.adapter import Entity, Kind, Layout, Own, Property


class Boat(gymnasium.Env):
    """It is paid for being near zero, and the current moves it. Each episode starts near `start`.

    On `rough` water it is also thrown about, by a rule that takes long to learn.
    """

    action_space = box(-1, 1, 1)

    def __init__(self, current=0.0, water="calm", start=0.0, reach=9):
        self.current, self.water, self.start, self.observation_space = current, water, start, box(-reach, reach, 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.start + self.np_random.uniform(-1, 1), 0
        return np.array([self.place], np.float32), {}

    def step(self, action):
        waves = 0.5 * np.sin(9 * self.place) * (self.water == "rough")
        self.place, self.time = 0.8 * self.place + 0.2 * float(action[0]) + self.current + waves, self.time + 1
        return np.array([self.place], np.float32), -abs(self.place), False, self.time >= 10, {}


class Lanes(Traffic):
    """A table of cars, with an argument."""

    def __init__(self, speed):
        self.speed = speed


class Walkers(Homing):
    """Two walkers in a wind, who can be put anywhere."""

    def __init__(self, wind=0.0):
        super().__init__()
        self.wind = wind

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        if options:
            (self.at,) = (dict(value) for value in options.values())
        return {agent: self.observe(agent) for agent in observations}, infos

    def move(self, actions):
        return super().move({agent: action + self.wind for agent, action in actions.items()})


class WalkersAdapter:
    def layout(self, env):
        kinds = (Kind("walker", (Property("at"),), (Own("at"),)), Kind("post", (Property("height", static=True),)))
        return Layout(kinds, (*(Entity(name, "walker") for name in env.possible_agents), Entity("post", "post")))

    def read(self, env):
        return {name: {"at": place} for name, place in env.at.items()} | {"post": {"height": 2.0}}

    def reset_options(self, env, entities, tiles):
        assert list(entities["walker_0"]) == ["at"]
        return {"at": {name: float(entities[name]["at"]) for name in env.possible_agents}}
