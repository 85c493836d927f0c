"""Small references, each with one awkward feature."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


def box(low, high, *shape):
    return spaces.Box(low, high, shape, np.float32)


class Toy(ParallelEnv):
    """Subclasses give `observations` and `actions` by agent, `observe` and `move`."""

    length = 12
    open_instances = 0

    def __init__(self):
        self.possible_agents = list(self.observations)
        Toy.open_instances += 1

    def observation_space(self, agent):
        return self.observations[agent]

    def action_space(self, agent):
        return self.actions[agent]

    def present(self):
        return list(self.possible_agents)

    def begin(self):
        pass

    def info(self, agent):
        return {}

    def reset(self, seed=None, options=None):
        self.random, self.time = np.random.default_rng(seed), 0
        self.begin()
        self.agents = self.present()
        return {each: self.observe(each) for each in self.agents}, {each: self.info(each) for each in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.actions[each].contains(action) for each, action in actions.items()), actions
        if tally := os.environ.get("TOY_TALLY"):
            with Path(tally).open("a") as file:
                file.write(".")
        rewards = self.move(actions)
        self.time += 1
        present, over = self.present(), self.time >= self.length
        involved = [each for each in self.possible_agents if each in self.agents or each in present]
        self.agents = [] if over else present
        return (
            {each: self.observe(each) for each in involved},
            {each: rewards.get(each, 0.0) for each in involved},
            {each: each not in present for each in involved},
            {each: over and each in present for each in involved},
            {each: self.info(each) for each in involved},
        )

    def close(self):
        Toy.open_instances -= 1


class Echo(Toy):
    """Shows the step number and the last action, and pays that action."""

    observations = {"solo": box(-1, 100, 2)}
    actions = {"solo": spaces.Discrete(4)}

    def begin(self):
        self.last, self.length = -1, int(self.random.integers(3, 9))

    def move(self, actions):
        self.last = actions["solo"]
        return {"solo": float(self.last)}

    def observe(self, agent):
        return np.array([self.time, self.last], np.float32)


class Homing(Toy):
    """Two walkers on a line, paid for being near zero. A wall at 1 is the only non-linear rule."""

    observations = {"walker_0": box(-5, 5, 1), "walker_1": box(-5, 5, 1)}
    actions = dict.fromkeys(observations, spaces.Discrete(3, start=-1))

    def begin(self):
        self.at = {each: self.random.uniform(-1, 1) for each in self.possible_agents}

    def move(self, actions):
        self.at = {each: min(1.0, self.at[each] + 0.25 * action) for each, action in actions.items()}
        return {each: -abs(place) for each, place in self.at.items()}

    def observe(self, agent):
        return np.array([self.at[agent]], np.float32)


class Zoo(Toy):
    """Every supported space, on agents of different kinds."""

    observations = {
        "nested": spaces.Dict(
            grid=box(0, 1, 2, 3),
            more=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary([2, 2])]),
        ),
        "dials": spaces.MultiDiscrete([2, 5]),
        7: spaces.Box(0, 255, (2, 2), np.uint8),
    }
    actions = {"nested": spaces.MultiDiscrete([2, 3]), "dials": box(2, 6, 2, 1), 7: spaces.Discrete(2)}

    def move(self, actions):
        return {"nested": float(actions["nested"][1]), "dials": -float(actions["dials"].sum()), 7: float(actions[7])}

    def observe(self, agent):
        self.observations[agent].seed(int(self.random.integers(1 << 30)))
        return self.observations[agent].sample()


class Masked(Toy):
    """On each step one action is illegal. One agent is told so in its observation, the other in its info."""

    observations = {
        "seen": spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.Box(0, 1, (3,), np.int8)),
        "told": spaces.Discrete(3),
    }
    actions = dict.fromkeys(observations, spaces.Discrete(3))

    def begin(self):
        self.banned = int(self.random.integers(3))

    def mask(self):
        return (np.arange(3) != self.banned).astype(np.int8)

    def move(self, actions):
        assert self.banned not in actions.values(), "an illegal action"
        self.banned = (self.banned + 1) % 3
        return {each: float(action) for each, action in actions.items()}

    def observe(self, agent):
        return {"observation": self.banned, "action_mask": self.mask()} if agent == "seen" else self.banned

    def info(self, agent):
        return {"action_mask": self.mask()} if agent == "told" else {}


class Shifts(Toy):
    """One agent leaves at step 4, and another joins at step 6."""

    observations = dict.fromkeys(["stayer", "leaver", "joiner"], box(-50, 50, 1))
    actions = dict.fromkeys(observations, spaces.Discrete(2))

    def present(self):
        return ["stayer"] + ["leaver"] * (self.time < 4) + ["joiner"] * (self.time >= 6)

    def begin(self):
        self.total = dict.fromkeys(self.possible_agents, 1.0)

    def move(self, actions):
        for each, action in actions.items():
            self.total[each] += action
        return {each: float(action) for each, action in actions.items()}

    def observe(self, agent):
        return np.array([self.total[agent]], np.float32)


class Dice(Toy):
    """A coin and a noisy number, beside a count that is certain."""

    observations = {"solo": spaces.Dict(coin=spaces.Discrete(2), count=box(0, 99, 1), noise=box(-9, 9, 1))}
    actions = {"solo": spaces.Discrete(2)}

    def move(self, actions):
        return {}

    def observe(self, agent):
        noise = np.array([self.random.normal()], np.float32)
        return {"coin": int(self.random.random() < 0.3), "count": np.array([self.time], np.float32), "noise": noise}


class Endless(gymnasium.Env):
    """Never ends, and ignores its seed."""

    observation_space, action_space = box(-np.inf, np.inf, 1), box(-1, 1, 1)

    def reset(self, *, seed=None, options=None):
        self.at = np.random.default_rng().normal(size=1).astype(np.float32)
        return self.at, {}

    def step(self, action):
        self.at = 0.9 * self.at + action
        return self.at, -abs(float(self.at[0])), False, False, {}


class Starving(Toy):
    """Dies at step 5 unless it has always fed, which random play all but never does."""

    length = 40
    observations = {"solo": box(0, 99, 1)}
    actions = {"solo": spaces.Discrete(9)}

    def begin(self):
        self.hunger = 0

    def present(self):
        return ["solo"] * (self.time < 5 or not self.hunger)

    def move(self, actions):
        self.hunger += actions["solo"] != 0
        return {"solo": 1.0}

    def observe(self, agent):
        return np.array([self.hunger], np.float32)


class Switchboard(Toy):
    """A two-dimensional MultiDiscrete action, with Gymnasium's nested mask. Each switch has one legal setting."""

    observations = {"solo": spaces.Discrete(1)}
    actions = {"solo": spaces.MultiDiscrete([[2, 3], [2, 2]])}

    def info(self, agent):
        return {
            "action_mask": tuple(tuple((np.arange(n) == 1).astype(np.int8) for n in row) for row in ((2, 3), (2, 2)))
        }

    def move(self, actions):
        assert (actions["solo"] == 1).all(), "an illegal action"
        return {}

    def observe(self, agent):
        return 0


class Faulty(Homing):
    def __init__(self, fault):
        super().__init__()
        unfit = {
            "text": spaces.Dict(note=spaces.Text(5)),
            "sequence": spaces.Sequence(spaces.Discrete(2)),
            "image": spaces.Box(0, 255, (210, 160, 3), np.uint8),
            "huge": spaces.Discrete(10**9),
        }
        self.fault = fault
        if fault in unfit:
            self.observations = dict.fromkeys(self.observations, unfit[fault])
        if fault == "dict_action":
            self.actions = dict.fromkeys(self.actions, spaces.Dict(go=spaces.Discrete(2), say=spaces.Text(5)))

    def move(self, actions):
        if self.fault == "raises":
            raise RuntimeError("the engine stalled")
        while self.fault == "hangs":
            with suppress(Exception):
                time.sleep(1)
        return super().move(actions) | ({"walker_1": np.nan} if self.fault == "nan_reward" else {})

    def observe(self, agent):
        return super().observe(agent) * (np.nan if self.fault == "nan_state" and self.time else 1)


class Cliff(Toy):
    """The further right the better the pay, up to a cliff that random play all but never reaches."""

    length = 24
    observations = {"solo": box(-50, 50, 1)}
    actions = {"solo": spaces.Discrete(3, start=-1)}

    def begin(self):
        self.at = self.random.uniform(-0.5, 0.5)

    def move(self, actions):
        self.at += 0.25 * actions["solo"]
        return {"solo": self.at if self.at < 4 else -4.0}

    def observe(self, agent):
        return np.array([self.at], np.float32)


class Static(Toy):
    """A walker with a dial. In one corner the dial is pure noise, and in a smaller one it jumps by rule."""

    observations = {"solo": box(-9, 9, 3)}
    actions = {"solo": spaces.Discrete(4)}

    def begin(self):
        self.at, self.dial = self.random.uniform(-1, 1, 2), 0.0

    def move(self, actions):
        x, y = self.at
        self.dial = self.random.normal() if min(x, y) > 0 else 2.0 * (x < -0.7 and y < -0.5)
        self.at = np.clip(self.at + 0.08 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)][actions["solo"]]), -1, 1)
        return {}

    def observe(self, agent):
        return np.array([*self.at, self.dial], np.float32)


class Ledge(Toy):
    """Paid by how far right it is. Its scripted player stays within 1, and at 2.5 the pay turns into a fine."""

    length = 20
    observations = {"walker": box(-50, 50, 1)}
    actions = {"walker": spaces.Discrete(3, start=-1)}

    def begin(self):
        self.at = self.random.uniform(-1, 1)

    def move(self, actions):
        self.at += 0.25 * actions["walker"] * (1 + 0.3 * np.sin(3 * self.at))
        return {"walker": self.at if self.at < 2.5 else -5.0}

    def observe(self, agent):
        return np.array([self.at], np.float32)

    def scripted_players(self, seed):
        random = np.random.default_rng(seed)
        return lambda: {"walker": int(random.integers(-1, 2)) if abs(self.at) < 0.7 else -int(np.sign(self.at))}
