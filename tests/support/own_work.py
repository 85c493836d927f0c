"""What a user of RLlib brings: an environment and policies."""

import numpy as np
from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Race(MultiAgentEnv):
    """Each runner ends by itself at 3, and `__all__` cuts the race off."""

    def __init__(self, config=None):
        super().__init__()
        self.config = config or {}
        self.agents = self.possible_agents = ["hare", "tortoise"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(-9, 9, (1,), np.float32))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.time, self.at = 0, dict.fromkeys(self.possible_agents, np.random.default_rng(seed).uniform(-1, 0))
        return self.seen(self.at), {}

    def step(self, actions):
        self.time += 1
        for name, action in actions.items():
            self.at[name] += action
        ended = {name: self.at[name] >= 3 for name in actions}
        ended["__all__"] = all(ended.values())
        observations = self.seen(["hare"] if self.config.get("turns") else actions)
        return (
            observations,
            {name: float(each) for name, each in actions.items()},
            ended,
            {"__all__": self.time >= self.config.get("limit", 9)},
            {},
        )

    def seen(self, names):
        return {name: np.array([self.at[name]], np.float32) for name in names}


def creator(env_config):
    return Race(env_config)
