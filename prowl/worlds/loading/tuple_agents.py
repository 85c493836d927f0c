"""Some Gymnasium environments hold several agents, and give tuples with one part for each."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from prowl.errors import ReferenceFault
from prowl.worlds.loading.single_agent import FINAL_OBSERVATION, reset_env, step_env
from world_model.data.masks import MASK_NAME


def has_tuple_agents(env: gymnasium.Env[Any, Any], choice: str) -> bool:
    """Says whether the parts of the environment's Tuple spaces are agents. `choice` is `world.tuples`."""
    both = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    observations, actions = (list(space) if isinstance(space, spaces.Tuple | tuple | list) else [] for space in both)
    paired = len(observations) == len(actions) > 0
    if choice == "agents" and not paired:
        raise ReferenceFault("world.tuples=agents needs Tuple observation and action spaces of the same length.")
    if choice != "auto" or not paired:
        return choice == "agents"
    alike = all(len({type(part) for part in parts}) == 1 for parts in (observations, actions))
    return alike or getattr(env.unwrapped, "n_agents", None) == len(actions)


class TupleAgentsEnv(ParallelEnv[str, Any, Any]):
    """The agents are named `agent_0`, `agent_1` and so on. A single reward or ending goes to all of them."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []
        self.max_cycles = env.spec.max_episode_steps if env.spec else None
        self._latest: dict[str, Any] = {}

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = reset_env(self.env, seed, options)
        self.agents = list(self.possible_agents)
        return self._by_agent("observation", observations), self._infos(info)

    def step(self, actions: dict[str, Any]) -> Any:
        """The environment needs an action for everyone, so an agent that has ended repeats its last."""
        self._latest |= actions
        seen, *outcomes, info = step_env(self.env, tuple(self._latest[name] for name in self.possible_agents))
        paid, ends, cuts = ([value] * len(self.possible_agents) if np.ndim(value) == 0 else value for value in outcomes)
        terminated, truncated = self._by_agent("termination", ends), self._by_agent("truncation", cuts)
        rewards = self._by_agent("reward", paid) | dict(zip(self.possible_agents, paid, strict=True))
        result = self._by_agent("observation", seen), rewards, terminated, truncated, self._infos(info)
        self.agents = [name for name in self.agents if not (terminated[name] or truncated[name])]
        return result

    def close(self) -> None:
        self.env.close()

    def _by_agent(self, what: str, parts: Any) -> dict[str, Any]:
        if len(parts) != len(self.possible_agents):
            raise ValueError(f"its {what} has {len(parts)} parts, and it has {len(self.possible_agents)} agents")
        return {name: part for name, part in zip(self.possible_agents, parts, strict=True) if name in self.agents}

    def _infos(self, info: Any) -> dict[str, Any]:
        """A shared info goes to the first agent alone, so that its numbers are counted once.

        Its masks and last observations are split.
        """
        if isinstance(info, tuple | list):
            return self._by_agent("info", info)
        infos = {name: {} if index else dict(info) for index, name in enumerate(self.agents)}
        for key in (key for key in info if MASK_NAME.fullmatch(str(key)) or key in FINAL_OBSERVATION):
            for name, part in self._by_agent(key.replace("_", " "), info[key]).items() if info[key] is not None else ():
                infos[name][key] = part
        return infos
