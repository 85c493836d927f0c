"""Stable-Baselines3 doesn't take Gymnasium's vector environments, so this gives it a `VecEnv` of its own kind."""

from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from world_model.envs.gymnasium_envs import LearnedVectorEnv
from world_model.envs.tensor_spaces import map_leaves


class LearnedVecEnv(VecEnv):
    """An environment resets on the step that ends it, and its info then has `terminal_observation`."""

    def __init__(self, envs: LearnedVectorEnv) -> None:
        self.envs = envs
        self._actions: Any = None
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        """The option `variant` comes from `set_options`."""
        options = {key: [own.get(key) for own in self._options] for key in set().union(*self._options)}
        observations, infos = self.envs.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = self._listed(infos)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, stepped = self.envs.step(self._actions)
        dones, infos = terminated | truncated, self._listed(stepped)
        for info, cut_short in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = cut_short
        if dones.any():
            last, (observations, restarted) = observations, self.envs.reset(options={"reset_mask": dones})
            reset_infos = self._listed(restarted)
            for index in np.flatnonzero(dones):
                infos[index]["terminal_observation"] = map_leaves(itemgetter(index), last)
                self.reset_infos[index] = reset_infos[index]
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The environments are rows of one batch, so they have no attributes of their own.")

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        raise NotImplementedError("The environments are rows of one batch, so they have no methods of their own.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _listed(self, infos: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [key for key in infos if not key.startswith("_")]
        return [{key: infos[key][index] for key in keys} for index in range(self.num_envs)]
