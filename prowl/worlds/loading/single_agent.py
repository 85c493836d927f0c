"""A Gymnasium environment is wrapped as a world of one agent."""

from typing import Any

import gymnasium
from pettingzoo import ParallelEnv

from prowl.errors import ReferenceFault
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact

AGENT = "agent_0"
FINAL_OBSERVATION = ("final_obs", "final_observation", "terminal_observation", "terminal_obs")  # keys of an info
_OLD_API = "That is the old Gym API. Port it to Gymnasium's, or wrap it in Shimmy's GymV21CompatibilityV0."


def reset_env(env: Any, seed: int | None, options: dict[str, Any] | None) -> Any:
    """Resets an environment, and refuses a result in the form of the old Gym API."""
    result = beside(contact.reset, env, seed, options)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ReferenceFault(f"The world's reset doesn't return an observation and an info. {_OLD_API}")
    return result


def step_env(env: Any, actions: Any) -> Any:
    return checked_step(beside(contact.step, env, actions))


def checked_step(result: Any) -> Any:
    """Refuses a step's result in the form of the old Gym API."""
    if len(result) == 4:
        raise ReferenceFault(f"The world's step returns four values, with one flag for both endings. {_OLD_API}")
    return result


class SingleAgentEnv(ParallelEnv[str, Any, Any]):
    """Its one agent is named `agent_0`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.possible_agents = [AGENT]
        self.agents: list[str] = []
        self.max_cycles = env.spec.max_episode_steps if env.spec else None

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.agents = [AGENT]
        return tuple({AGENT: part} for part in reset_env(self.env, seed, options))

    def step(self, actions: dict[str, Any]) -> Any:
        parts = step_env(self.env, actions[AGENT])
        if parts[2] or parts[3]:
            self.agents = []
        return tuple({AGENT: part} for part in parts)

    def close(self) -> None:
        self.env.close()
