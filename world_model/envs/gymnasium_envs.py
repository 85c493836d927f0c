"""A learned world of one agent is also a Gymnasium environment, and a batch of them is a vector environment."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from world_model.data.spec import AgentId
from world_model.envs.batch import WorldBatch
from world_model.envs.env import LearnedEnv
from world_model.envs.given_states import ACTION_MASK, OBSERVATION
from world_model.envs.streams import Screens
from world_model.envs.tensor_spaces import map_leaves

_RGB, _FPS = "rgb_array", 20


class LearnedGymEnv(gymnasium.Env[Any, Any]):
    """This is the one agent's side of `world`, so a seed gives the same episode in both."""

    def __init__(
        self, world: LearnedEnv, load_screens: Callable[[], Screens] | None = None, render_mode: str | None = None
    ) -> None:
        """The renderer is loaded when it is first needed, or at once if there is a `render_mode`."""
        if render_mode not in (None, _RGB):
            raise ValueError(f"render_mode must be None or {_RGB!r}, and is {render_mode!r}.")
        self.metadata, self.render_mode = {"render_modes": [_RGB], "render_fps": _FPS}, render_mode
        self._load_screens, self._screens = load_screens, load_screens() if load_screens and render_mode else None
        self.world, (self._agent,) = world, world.possible_agents
        self.observation_space = world.observation_space(self._agent)
        self.action_space = world.action_space(self._agent)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """The option `observation` starts the episode at that one. `LearnedEnv.reset` has the other options."""
        super().reset(seed=seed)
        if self._screens:
            self._screens.reset()
        observations, infos = self.world.reset(seed, _by_agent(options, self._agent))
        return observations[self._agent], infos[self._agent]

    def step(self, action: Any) -> Any:
        return tuple(part[self._agent] for part in self.world.step({self._agent: action}))

    def action_masks(self) -> np.ndarray:
        """Flags each legal choice, as `MaskablePPO` of sb3-contrib asks. Without masks, all are legal."""
        return _legal_choices(self.world)[0]

    def render(self) -> Any:
        """Returns the renderer's picture of the present state, as an RGB array."""
        if not self._screens:
            if not self._load_screens:
                raise ValueError("This environment was made without a renderer.")
            self._screens = self._load_screens()
        return self._screens.render(self.world, [self._agent])[self._agent]


class LearnedVectorEnv(VectorEnv[Any, Any, Any]):
    """This steps all of its environments in one pass of the model. Each resets on the step after it has ended."""

    def __init__(self, batch: WorldBatch) -> None:
        self.batch, self.num_envs, (self._agent,) = batch, batch.worlds, batch.possible_agents
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
        self.single_observation_space = batch.observation_spaces[self._agent]
        self.single_action_space = batch.action_spaces[self._agent]
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """The environments share one generator, so a list of seeds is mixed into one.

        The options are `reset_mask` and those of a batch. `observation` is one for all, or a batch of them.
        """
        if isinstance(seed, Sequence):
            given = [number for number in seed if number is not None]
            seed = int(np.random.SeedSequence(given).generate_state(1)[0]) if given else None
        super().reset(seed=seed)
        options = _by_agent(options, self._agent)
        observations, infos = self.batch.reset(seed, options.pop("reset_mask", None), options)
        return self._arrays(observations), self._infos(infos)

    def step(self, actions: Any) -> Any:
        *parts, infos = self.batch.step({self._agent: actions})
        if self.batch.device.type != "cpu":  # The copy to NumPy waits for the device anyway.
            self.batch.check()
        return *map(self._arrays, parts), self._infos(infos)

    def action_masks(self) -> np.ndarray:
        """Flags each environment's legal choices. Without masks, all are legal."""
        return _legal_choices(self.batch)

    def _arrays(self, by_agent: dict[Any, Any]) -> Any:
        return map_leaves(lambda tensor: tensor.numpy(force=True), by_agent[self._agent])

    def _infos(self, infos: dict[Any, Any]) -> dict[str, Any]:
        """Gymnasium pairs each key with `_key`, which flags the environments that have it."""
        arrays = {key: array for key, array in self._arrays(infos).items() if key != "alive"}
        return arrays | {f"_{key}": np.ones(self.num_envs, bool) for key in arrays}


def _by_agent(options: dict[str, Any] | None, agent: AgentId) -> dict[str, Any]:
    """Returns the options as a world of any number of agents takes them."""
    return {
        name: {agent: value} if name in (OBSERVATION, ACTION_MASK) and value is not None else value
        for name, value in (options or {}).items()
    }


def _legal_choices(world: LearnedEnv | WorldBatch) -> np.ndarray:
    spec, state = world.world_spec, world.shared_state
    (role,) = spec.roles
    if not role.mask:
        return np.ones((len(state), sum(role.actions.choices)), bool)
    return state.values_BNF[:, 0, list(spec.span(role.name, role.mask))].numpy(force=True) != 0
