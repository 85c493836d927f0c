"""The model-free baseline is stock RLlib PPO on the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.utils.spaces.space_utils import unsquash_action
from ray.tune.registry import register_env

from agents.learners.module import module_id
from prowl.stages.runtime import Runtime
from prowl.worlds.loading.environments import build_env
from prowl.worlds.reference.reference import Frame
from world_model.data.spec import AgentId, WorldSpec


class _CutOff(ParallelPettingZooEnv):
    """Ends episodes where Prowl does."""

    def __init__(self, env: Any, limit: int) -> None:
        self._limit = self._left = limit
        super().__init__(env)

    def reset(self, **kwargs: Any) -> Any:
        self._left = self._limit
        return super().reset(**kwargs)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        self._left -= 1
        if self._left <= 0:
            truncated = {name: not terminated.get(name) for name in truncated}
        return observations, rewards, terminated, truncated, infos


def _modules(spec: WorldSpec) -> dict[AgentId, str]:
    return {spec.entities[slot].name: module_id(index) for index, role in enumerate(spec.roles) for slot in role.slots}


def stock_config(runtime: Runtime) -> Any:
    """Configures one policy for each kind, with the agents' hidden layers. It samples and learns in this process."""
    world, folder, width = runtime.reference.config, runtime.reference.folder, runtime.config.agents.width
    kinds, limit = _modules(runtime.spec), runtime.spec.max_steps
    register_env("reference", lambda _: _CutOff(build_env(world.name, world.kwargs, folder), limit))
    layers = DefaultModelConfig(fcnet_hiddens=[width] * 2, fcnet_activation="relu", vf_share_layers=False)
    return (
        PPOConfig()
        .environment("reference")
        .multi_agent(policies=set(kinds.values()), policy_mapping_fn=lambda agent, *_, **__: kinds[agent])
        .rl_module(model_config=layers)
        .env_runners(num_env_runners=0)
        .training(use_kl_loss=False)
        .debugging(log_sys_usage=False)
    )


class StockPlayer:
    """This player takes the likeliest actions of a stock algorithm's policies, as Prowl's agents do."""

    def __init__(self, spec: WorldSpec, algorithm: Any) -> None:
        self._spec, self._algorithm, self._modules = spec, algorithm, _modules(spec)

    def begin(self, seed: int) -> None:
        pass

    @torch.no_grad()
    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        actions = {}
        for name, observation in frame.observations.items():
            role = self._spec.role_of[name]
            module, space = self._algorithm.get_module(self._modules[name]), role.actions.to_gymnasium()
            inputs = module.forward_inference({Columns.OBS: torch.from_numpy(np.float32(observation))[None]})
            choice = module.get_inference_action_dist_cls().from_logits(inputs[Columns.ACTION_DIST_INPUTS])
            drawn = choice.to_deterministic().sample()[0].numpy()
            drawn = unsquash_action(drawn, space) if isinstance(space, spaces.Box) else drawn
            actions[name] = role.actions.unflatten(np.ravel(drawn))
        return actions
