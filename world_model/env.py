"""The learned world can be played as a PettingZoo environment."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from world_model.checkpoint import LearnedWorld
from world_model.server import WorldServer
from world_model.spec import AgentId
from world_model.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.views import views_of

ByAgent = dict[AgentId, Any]


class LearnedEnv(ParallelEnv[AgentId, Any, Any]):
    """It has the reference's agents and spaces. `reset` draws one of the reference's own first states.

    Each step's info has `uncertainty`: the error that the model expects for that agent, plus its
    heads' disagreement. Setting `max_cycles` changes the time limit.
    """

    metadata = {"name": "prowl_learned_world", "render_modes": [], "is_parallelizable": True}  # noqa: RUF012
    render_mode = None

    def __init__(self, world: LearnedWorld) -> None:
        self.world_spec = spec = world.model.spec
        self.max_cycles = spec.max_steps
        self.possible_agents = [entity.name for entity in spec.participants]
        self.agents: list[AgentId] = []
        self.observation_spaces = {name: role.observations.to_gymnasium() for name, role in spec.role_of.items()}
        self.action_spaces = {name: role.actions.to_gymnasium() for name, role in spec.role_of.items()}
        dtype = np.float64 if any(column.origin for column in spec.columns) else np.float32
        self.state_space = spaces.Box(-np.inf, np.inf, (len(spec.entities), len(spec.columns)), dtype)
        self._slot = {name: slot for slot, name in enumerate(self.possible_agents)}
        self._server, self._views, self._resets = WorldServer(world.model), views_of(spec), world.resets
        self._state = self._resets[:1]
        self._generator = torch.Generator()
        self._generator.seed()

    def observation_space(self, agent: AgentId) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentId) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._generator.manual_seed(int(seed))
        self._state = self._resets[torch.randint(len(self._resets), (1,), generator=self._generator)]
        self.agents = self._with_status(ALIVE)
        return self._observe(self.agents)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("No episode is under way: call reset() first.")
        step = self._server.step(self._state, self._joint(actions), self._generator, uncertainty=True)
        assert step.disagreement_BN is not None and step.expected_error_BN is not None
        self._state = step.state
        alive, terminated, left = (self._with_status(status) for status in (ALIVE, TERMINATED, TRUNCATED))
        involved = [name for name in self.possible_agents if name in self.agents or name in alive]
        out_of_time = int(step.state.step_B) >= self.max_cycles
        self.agents = [] if out_of_time else alive

        observations, infos = self._observe(involved)
        uncertainty, rewards = (step.disagreement_BN + step.expected_error_BN)[0].tolist(), step.reward_BP[0].tolist()
        for name in involved:
            infos[name]["uncertainty"] = uncertainty[self._slot[name]]
        return (
            observations,
            {name: rewards[self._slot[name]] for name in involved},
            {name: name in terminated for name in involved},
            {name: name in left or (out_of_time and name in alive) for name in involved},
            infos,
        )

    def state(self) -> np.ndarray:
        """Returns the shared state in the user's units, as [entities, columns] in the layout of `world_spec`."""
        return self.world_spec.in_user_units(self._state.values_BNF[0].numpy().copy())

    @property
    def shared_state(self) -> State:
        """This is the whole state as the model holds it, in a batch of one."""
        return self._state

    def _with_status(self, status: int) -> list[AgentId]:
        statuses = self._state.status_BN[0].tolist()
        return [name for name, slot in self._slot.items() if statuses[slot] == status]

    def _joint(self, actions: ByAgent) -> torch.Tensor:
        joint = np.zeros((1, len(self.possible_agents), self.world_spec.action_width), np.float32)
        for name in self.agents:
            if name not in actions:
                raise ValueError(f"There is no action for {name!r}.")
            space = self.world_spec.role_of[name].actions
            try:
                row = space.flatten(actions[name])
                if not np.isfinite(row).all():
                    raise ValueError("it isn't finite")
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise ValueError(f"The action of {name!r} doesn't fit its space: {error}.") from None
            joint[0, self._slot[name], : space.width] = row.clip(*space.flat_bounds)
        return torch.from_numpy(joint)

    def _observe(self, names: list[AgentId]) -> tuple[ByAgent, ByAgent]:
        observations: ByAgent = {}
        infos: ByAgent = {}
        for view in self._views:
            role = view.role
            for slot, row, mask in zip(
                role.slots, view(self._state)[0].numpy(), view.mask(self._state)[0].numpy(), strict=True
            ):
                name = self.possible_agents[slot]
                if name in names:
                    observations[name] = role.observations.unflatten(
                        row, clip=role.name not in self.world_spec.unbounded_roles
                    )
                    infos[name] = {"action_mask": role.actions.unflatten_mask(mask)} if role.mask else {}
        return {name: observations[name] for name in names}, {name: infos[name] for name in names}
