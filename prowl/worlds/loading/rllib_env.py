"""An RLlib MultiAgentEnv is wrapped as a PettingZoo parallel environment."""

from typing import Any

from pettingzoo import ParallelEnv

from prowl.errors import ReferenceFault
from prowl.worlds.loading.single_agent import reset_env, step_env

_ALL = "__all__"


class RllibEnv(ParallelEnv[Any, Any, Any]):
    def __init__(self, env: Any) -> None:
        self.env = env
        declared = env.possible_agents or env.agents or getattr(env, "_agent_ids", None) or env.observation_spaces or ()
        self.possible_agents = list(declared) if isinstance(declared, list | dict) else sorted(declared, key=str)
        self.agents: list[Any] = []
        self.max_cycles = getattr(env, "max_cycles", None)
        self._lingering: set[Any] = set()  # agents that have ended, and have had an observation in every step since

    def observation_space(self, agent: Any) -> Any:
        return self.env.get_observation_space(agent)

    def action_space(self, agent: Any) -> Any:
        return self.env.get_action_space(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = reset_env(self.env, seed, options)
        self.agents, self._lingering = list(observations), set()
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> Any:
        """`__all__` ends every agent that has no ending of its own.

        An agent that has ended comes back when it gets an observation without an ending. If its observations never
        stopped, the environment's `agents` must list it as well.
        """
        observations, rewards, terminated, truncated, infos = step_env(self.env, actions)
        gone = self._lingering - set(self.env.agents or ())
        involved = [name for name in dict.fromkeys([*self.agents, *observations]) if name not in gone]
        ends = {
            name: bool(terminated.get(name) or (terminated.get(_ALL) and not truncated.get(name))) for name in involved
        }
        cuts = {name: bool(truncated.get(name) or truncated.get(_ALL)) for name in involved}
        self.agents = [name for name in involved if not (ends[name] or cuts[name])]
        self._lingering = {*involved, *gone}.intersection(observations).difference(self.agents)
        if waiting := [name for name in self.agents if name not in observations]:
            raise ReferenceFault(
                f"The world is turn-based: {waiting[0]!r} hasn't ended, and got no observation. Prowl needs every "
                "agent that is present to act in each step. Give those that wait an observation and an idle action."
            )
        return observations, rewards, ends, cuts, infos

    def close(self) -> None:
        self.env.close()
