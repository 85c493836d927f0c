"""Small simulators with the habits that real ones have. All vary one world, in which a bead slides on a wire."""

import ctypes
import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

FREE = spaces.Box(-np.inf, np.inf, (1,), np.float32)


class Bead(gymnasium.Env):
    """The bead should be moved to zero within 15 steps."""

    observation_space, action_space = FREE, spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.time = self.np_random.uniform(-3, 3), 0
        return self.observe(), {}

    def step(self, action):
        self.at, self.time = self.at + 0.25 * self.force(action), self.time + 1
        return self.observe(), self.reward(), False, self.time == 15, {}

    def observe(self):
        return np.array([self.at], np.float32)

    def force(self, action):
        return action.item() - 1  # only NumPy's integers have this method

    def reward(self):
        return -abs(self.at)


class Overreaching(Bead):
    observation_space = spaces.Box(-1, 1, (1,), np.float32)


class Mapped(Bead):
    """With `drift`, no two instances begin at the same place."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, east=4_200_000.0, unit=1.0, drift=False):
        self.east, self.unit = east + drift * np.random.default_rng().uniform(10, 10_000), unit

    def observe(self):
        return np.array([self.east + self.unit * self.at])


class Unlimited(Bead):
    def __init__(self, dtype="float32"):
        self.action_space = spaces.Box(np.finfo(dtype).min, np.finfo(dtype).max, (1,), dtype)

    def force(self, action):
        return float(np.clip(action[0], -1, 1))


class Geared(Bead):
    """It moves well only if both the gear and the throttle are right."""

    action_space = spaces.Dict([("throttle", spaces.Box(0, 1, (1,))), ("gear", spaces.Discrete(3, start=-1))])

    def force(self, action):
        return 2 * float(action["throttle"][0]) * int(action["gear"])


class Switched(Bead):
    action_space = spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)])

    def force(self, action):
        return int(action[0][0]) - int(action[0][1])

    def action_masks(self):
        return [True, True, True, True, self.at > 0, self.at <= 0]


class Masked(Bead):
    def action_masks(self):
        return np.array([self.at > 0, True, self.at <= 0])

    def force(self, action):
        assert self.action_masks()[action], "an illegal action"
        return super().force(action)


class Optionless(Bead):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class Seedless(Bead):
    def reset(self):
        return super().reset()


class Unclosable(Bead):
    def close(self):
        raise RuntimeError("there is no window")


class Chatty(Bead):
    def force(self, action):
        os.write(1, b"converged\n")
        ctypes.CDLL(None).puts(b"buffered")
        return super().force(action)


class Briefed(Bead):
    observation_space = spaces.Dict(at=FREE, orders=spaces.Text(9))

    def observe(self):
        return {"at": super().observe(), "orders": "home"}


class Astronomical(Bead):
    def observe(self):
        return 1e20 * super().observe()


class TwoObjectives(Bead):
    def reward(self):
        return np.array([-abs(self.at), 1.0])


class Unreliable(Bead):
    """Its steps, or its resets, fail by the seed's chance."""

    def __init__(self, how="raises", chance=0.02):
        self.how, self.chance = how, chance

    def observe(self):
        if (self.how == "reset") == (self.time == 0) and self.np_random.random() < self.chance:
            if self.how == "blank":
                return np.array([np.nan])
            {"exits": sys.exit, "crashes": os._exit, "hangs": lambda _: time.sleep(60)}.get(self.how, bool)(0)
            raise RuntimeError("the solver diverged")
        return super().observe()


class Pair(Bead):
    """Two agents push one bead through Gymnasium's API. The second ends after step 5, and is paid double."""

    observation_space, action_space = spaces.Tuple([FREE] * 2), spaces.Tuple([spaces.Discrete(3)] * 2)

    def step(self, action):
        seen, _, _, truncated, info = super().step(action)
        return seen, [1.0, 2.0], (False, self.time >= 5), truncated, info

    def observe(self):
        return super().observe(), super().observe()

    def force(self, action):
        return (action[0] + action[1]) / 2 - 1


class Lingering(ParallelEnv):
    """`guest` ends in step 3 and stays in `agents`. With `once`, only that step says that it has ended."""

    def __init__(self, once=False):
        self.once, self.possible_agents = once, ["host", "guest"]

    def observation_space(self, agent):
        return FREE

    def action_space(self, agent):
        return Bead.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return self.to_all(np.zeros(1, np.float32)), self.to_all({})

    def step(self, actions):
        self.time += 1
        ended = {"host": False, "guest": self.time == 3 if self.once else self.time >= 3}
        self.agents = self.agents if self.time < 9 else []
        return (
            self.to_all(np.ones(1, np.float32)),
            self.to_all(1.0),
            ended,
            self.to_all(self.time == 9),
            self.to_all({}),
        )

    def to_all(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Turns(AECEnv):
    """It has no `metadata`."""


def respawning(away=2):
    """An RLlib world in which `guest` ends in step 3, is away for some steps, and then plays on."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class Respawning(MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.agents = self.possible_agents = ["host", "guest"]
            self.observation_spaces = dict.fromkeys(self.agents, FREE)
            self.action_spaces = dict.fromkeys(self.agents, Bead.action_space)

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return self.observe(), {}

        def step(self, actions):
            self.time += 1
            ended = {"guest": self.time == 3, "__all__": False}
            return self.observe(), dict.fromkeys(actions, 1.0), ended, {"__all__": self.time == 10}, {}

        def observe(self):
            names = ["host"] if 3 < self.time <= 3 + away else self.agents
            return {name: np.array([self.time], np.float32) for name in names}

    return Respawning()


class NamedObjectives(Bead):
    def reward(self):
        return {"distance": -abs(self.at), "time": -1}


class OldReset(Bead):
    def reset(self, *, seed=None, options=None):
        return np.repeat(super().reset(seed=seed)[0], 2)


class OldStep(Bead):
    def step(self, action):
        seen, reward, _, over, info = super().step(action)
        return seen, reward, over, info


class Fractional(Bead):
    observation_space = spaces.Box(-7, 7, (1,), np.int64)


class Outgrown(Bead):
    observation_space = spaces.Box(0, 3, (1,), np.int64)

    def observe(self):
        return np.array([self.time])


class Tensors(Bead):
    def step(self, action):
        import torch

        *parts, info = super().step(action)
        return *map(torch.tensor, parts), info


class Scattered(Mapped):
    """Its starts lie so far apart that no origin is near them all."""

    def __init__(self, apart=1e7):
        self.apart, self.unit = apart, 1.0

    def reset(self, *, seed=None, options=None):
        self.east = self.apart * (1 + seed % 4)
        return super().reset(seed=seed)


class OtherwiseMasked(Bead):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"avail_actions": "left or stay"}

    def legal_moves(self):
        return ["left", "stay"]


class ClockTerminates(Bead):
    """It reports its time limit as a termination."""

    def step(self, action):
        seen, reward, _, over, info = super().step(action)
        return seen, reward, over, False, info


class Straying(Bead):
    """It truncates an episode when the bead strays, and has no time limit."""

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, False, abs(self.at) > 3, {}


class Normalised(gymnasium.wrappers.NormalizeObservation):
    def __init__(self, frozen=False):
        super().__init__(Bead())
        self.update_running_mean = not frozen


def normalised_reward():
    return gymnasium.wrappers.NormalizeReward(Bead())


class CentredWithin(Bead):
    """It subtracts a running mean of its own."""

    total = seen = 0

    def observe(self):
        self.total, self.seen = self.total + self.at, self.seen + 1
        return super().observe() - np.float32(self.total / self.seen)


class SelfResetting(Bead):
    def __init__(self, key="final_obs"):
        self.key = key

    def step(self, action):
        seen, reward, ended, over, info = super().step(action)
        return (self.reset()[0], reward, ended, over, {self.key: seen}) if over else (seen, reward, ended, over, info)


class BeadAdapter:
    def layout(self, env):
        from prowl.worlds.adapter import Entity, Kind, Layout, Own, Property

        return Layout((Kind("bead", (Property("at"),), (Own("at"),)),), (Entity("agent_0", "bead"),))

    def read(self, env):
        return {"agent_0": {"at": env.at}}


ENGINE = {}


class SharedEngine(Bead):
    """Its process has one engine, which the newest instance sets up, or else the first."""

    def __init__(self, gain, first_wins=False):
        ENGINE["gain"] = ENGINE.get("gain", gain) if first_wins else gain

    def force(self, action):
        return ENGINE["gain"]


class PaidLate(Lingering):
    """`guest` leaves after step 3. In the last step, which is the twelfth, both are paid 10."""

    def step(self, actions):
        self.time += 1
        ended = {"host": self.time == 12, "guest": self.time == 3}
        self.agents = [name for name in self.agents if not ended[name]]
        paid = self.to_all(10.0) if self.time == 12 else dict.fromkeys(actions, 1.0)
        return dict.fromkeys(actions, np.ones(1, np.float32)), paid, ended, {}, {name: {} for name in actions}


def renamed_mask(name, place, indices=False):
    """A `Masked` bead that gives its mask as an entry of the info, a method or a property of this name."""

    def mask(self):
        flags = Masked.action_masks(self)
        return np.flatnonzero(flags).tolist() if indices else flags.astype(int)

    class Renamed(Bead):
        def force(self, action):
            assert Masked.action_masks(self)[action], "an illegal action"
            return super().force(action)

        def reset(self, **arguments):
            return super().reset(**arguments)[0], {name: mask(self)} if place == "info" else {}

        def step(self, action):
            return *super().step(action)[:4], {name: mask(self)} if place == "info" else {}

    if place != "info":
        setattr(Renamed, name, mask if place == "method" else property(mask))
    return Renamed()


class Wide(gymnasium.Env):
    """Four numbers are seen in full, through many sensors. Its pushes take effect `delay` steps late."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, sensors=200, delay=0):
        rng, self.delay = np.random.default_rng(0), delay
        self.sensors, self.push = rng.normal(size=(sensors, 4)) / 2, rng.normal(size=(2, 4)) / 2**0.5
        self.observation_space = spaces.Box(-np.inf, np.inf, (sensors,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.actions = self.np_random.normal(size=4), [np.zeros(2)] * self.delay
        return np.tanh(self.sensors @ self.at).astype(np.float32), {}

    def step(self, action):
        self.actions.append(action)
        self.at = 0.95 * self.at + 0.2 * self.actions[-1 - self.delay] @ self.push
        over = len(self.actions) - self.delay >= 50
        return np.tanh(self.sensors @ self.at).astype(np.float32), -float(self.at @ self.at), False, over, {}
