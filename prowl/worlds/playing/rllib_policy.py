"""An RLlib checkpoint acts through its own connectors, without starting its algorithm or Ray."""

import pickle
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from world_model.data.spec import AgentId, WorldSpec
from world_model.threads import one_thread

_MODULES = "learner_group/learner/rl_module"
_ARGUMENTS = "class_and_ctor_args.pkl"
_CONNECTORS = {"env_to_module_connector": EnvToModulePipeline, "module_to_env_connector": ModuleToEnvPipeline}


class CheckpointPolicy:
    """The folder is an Algorithm's checkpoint, or an RLModule's. A single-agent one plays every agent."""

    def __init__(self, folder: Path, spec: WorldSpec) -> None:
        if not (folder / _ARGUMENTS).exists():
            raise ValueError(f"{folder} has no {_ARGUMENTS}, so it isn't a checkpoint of RLlib's current API stack")
        self._seen = {name: role.observations.to_gymnasium() for name, role in spec.role_of.items()}
        self._actions = {name: role.actions.to_gymnasium() for name, role in spec.role_of.items()}
        whole = (folder / _MODULES).is_dir()
        self._module = RLModule.from_checkpoint(str((folder / _MODULES if whole else folder).resolve()))
        if isinstance(self._module, MultiRLModule) and list(self._module.keys()) == [DEFAULT_MODULE_ID]:
            self._module = self._module[DEFAULT_MODULE_ID]
        self._joint = isinstance(self._module, MultiRLModule)
        if whole:
            config = pickle.loads((folder / _ARGUMENTS).read_bytes())["ctor_args_and_kwargs"][0][0]
            self._mapping = config["policy_mapping_fn"]
            holder = folder / "env_runner" if (folder / "env_runner").is_dir() else folder
            self._before, self._after = (
                kind.from_checkpoint(str((holder / name).resolve())) for name, kind in _CONNECTORS.items()
            )
        else:
            self._use_defaults(spec)

    def reset(self, seed: int) -> None:
        self._episodes: dict[Any, Any] = {}  # by agent, or under None the one of all agents
        self._outputs: dict[AgentId, dict[str, Any]] = {}

    @torch.no_grad()
    @one_thread()
    def act(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> dict[AgentId, Any]:
        """It takes its likeliest actions. The episodes that connectors read have no rewards."""
        episodes = [self._record_joint(observations, infos)] if self._joint else self._record_each(observations, infos)
        shared: dict[str, Any] = {"vector_env_episodes_map": {}}
        given = {"rl_module": self._module, "episodes": episodes, "explore": False, "shared_data": shared}
        columns = self._after(batch=self._module.forward_inference(self._before(batch={}, **given)), **given)
        self._outputs = defaultdict(dict)
        for column, values in columns.items():
            for name, value in values[0].items() if self._joint else zip(observations, values, strict=True):
                self._outputs[name][column] = value
        return {
            name: outputs.pop(Columns.ACTIONS_FOR_ENV, outputs[Columns.ACTIONS])
            for name, outputs in self._outputs.items()
        }

    def _record_each(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> list[Any]:
        for name, seen in observations.items():
            if name in self._episodes:
                extra = self._outputs[name]
                self._episodes[name].add_env_step(
                    seen, extra.pop(Columns.ACTIONS), 0.0, infos.get(name, {}), extra_model_outputs=extra
                )
            else:
                self._episodes[name] = SingleAgentEpisode(
                    observation_space=self._seen[name], action_space=self._actions[name]
                )
                self._episodes[name].add_env_reset(seen, infos.get(name, {}))
        return [self._episodes[name] for name in observations]

    def _record_joint(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> Any:
        infos = {name: infos.get(name, {}) for name in observations}
        if None not in self._episodes:
            self._episodes[None] = MultiAgentEpisode(
                observation_space=self._seen, action_space=self._actions, agent_to_module_mapping_fn=self._mapping
            )
            self._episodes[None].add_env_reset(observations=dict(observations), infos=infos)
        else:
            self._episodes[None].add_env_step(
                dict(observations),
                {name: outputs.pop(Columns.ACTIONS) for name, outputs in self._outputs.items()},
                dict.fromkeys(self._outputs, 0.0),
                infos,
                terminateds={name: name not in observations for name in self._outputs},
                extra_model_outputs=dict(self._outputs),
            )
        return self._episodes[None]

    def _use_defaults(self, spec: WorldSpec) -> None:
        """A bare module has no connectors or mapping. An agent takes the module named for it, or for its kind."""
        config, first = AlgorithmConfig(), spec.participants[0].name
        pair = (self._seen[first], self._actions[first])
        if self._joint:
            known = list(self._module.keys())
            chosen = {
                entity.name: next(
                    (name for name in (str(entity.name), entity.kind, entity.team) if name in known), None
                )
                or (known[0] if len(known) == 1 else None)
                for entity in spec.participants
            }
            if None in chosen.values():
                raise ValueError(
                    f"its modules {known} aren't named for agents or kinds. Name the Algorithm's checkpoint"
                )
            self._mapping = lambda agent, *_, **__: chosen[agent]
            config.multi_agent(policies=set(known), policy_mapping_fn=self._mapping)
            pair = (spaces.Dict(self._seen), spaces.Dict(self._actions))  # type: ignore[arg-type]
        declared = dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES), pair)
        self._before = config.build_env_to_module_connector(spaces=declared)
        self._after = config.build_module_to_env_connector(spaces=declared)
