"""Stable-Baselines3 doesn't take Gymnasium's vector environments, so this gives it a `VecEnv` of its own kind."""

from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from world_model.data.variants import VARIANT
from world_model.envs.gymnasium_envs import LearnedVectorEnv
from world_model.envs.tensor_spaces import map_leaves

_MASKS = "action_masks"


class LearnedVecEnv(VecEnv):
    """An environment resets on the step that ends it, and its info then has `terminal_observation`."""

    def __init__(self, envs: LearnedVectorEnv) -> None:
        self.envs = envs
        self._actions: Any = None
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        """Each environment's options come from `set_options`, and are those of `load_env`."""
        variants = [own.get(VARIANT) for own in self._options]
        picks = self.envs.batch.world_spec.variants and any(VARIANT in own for own in self._options)
        observations, infos = self.envs.reset(seed=self._seeds[0], options={VARIANT: variants} if picks else None)
        for index, own in enumerate(self._options):
            if own.keys() - ({VARIANT} if picks else set()):
                observations, infos = self.envs.reset(options=own | {"reset_mask": np.arange(self.num_envs) == index})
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
        """The spaces and `action_masks` are those of one environment, and not of the batch."""
        if attr_name == _MASKS:
            return [lambda row=row: self.envs.action_masks()[row] for row in self._get_indices(indices)]
        holder = self if attr_name in ("observation_space", "action_space") else self.envs
        return [getattr(holder, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("The environments are rows of one batch, so they have no attributes of their own.")

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        if method_name != _MASKS:
            raise NotImplementedError(f"The environments are rows of one batch, and their only method is {_MASKS}.")
        return list(self.envs.action_masks()[list(self._get_indices(indices))])

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _listed(self, infos: dict[str, Any]) -> list[dict[str, Any]]:
        keys = [key for key in infos if not key.startswith("_")]
        return [{key: infos[key][index] for key in keys} for index in range(self.num_envs)]
