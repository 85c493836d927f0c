"""The learned world can be played as a PettingZoo environment."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import Tensor

from world_model.data.spec import AgentId
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.envs.first_states import FirstStates
from world_model.envs.given_states import GivenStates
from world_model.envs.steps import Compilation, CompiledServer, Observer, Seen
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.server import Step, WorldServer

ByAgent = dict[AgentId, Any]
_WHOLE = (int, np.integer)


class LearnedEnv(ParallelEnv[AgentId, Any, Any]):
    """It has the reference's agents and spaces. `reset` draws one of the reference's own first states.

    Each step's info has `uncertainty`: the error that the model expects for that agent, which is high on a step unlike
    any that it was trained on. It also has the fields that `world.infos` named. `max_cycles` sets the time limit.
    """

    metadata = {"name": "prowl_learned_world", "render_modes": [], "is_parallelizable": True}  # noqa: RUF012
    render_mode = None

    def __init__(self, world: LearnedWorld, compiled: Compilation = False) -> None:
        """With `compiled`, the step runs on ONNX Runtime, or as machine code if it is "native"."""
        self.world_spec = spec = world.model.spec
        self.max_cycles = spec.max_steps
        self.possible_agents = [entity.name for entity in spec.participants]
        self.agents: list[AgentId] = []
        self.observation_spaces = {name: role.observations.to_gymnasium() for name, role in spec.role_of.items()}
        self.action_spaces = {name: role.actions.to_gymnasium() for name, role in spec.role_of.items()}
        dtype = np.float64 if any(column.origin for column in spec.columns) else np.float32
        self.state_space = spaces.Box(-np.inf, np.inf, (len(spec.entities), len(spec.columns)), dtype)
        self._slot = {name: slot for slot, name in enumerate(self.possible_agents)}
        self._server, self._observer = WorldServer(world.model, world.coverage), Observer(world.model, world.infos)
        self._firsts, self._infos = FirstStates(world.resets, spec.variants, 1), world.infos
        self._given, self._state = GivenStates(world, 1), world.resets[:1]
        self._compiled = None
        if compiled:
            self._compiled = CompiledServer(world.model, self._state, world.infos, world.coverage, compiled == "native")
        self._generator = torch.Generator()
        self._generator.seed()

    def observation_space(self, agent: AgentId) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentId) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        """Starts an episode at a recorded first state, unless the options say where. An unknown option is an error.

        `observation` is a dict by agent, for a world without an adapter. `state` is a `shared_state`, an array from
        `state()`, or entities as the adapter's `read` gives them. Masks that those lack go in `action_mask`, by agent,
        and the map of a grid in `tiles`. `variant` is a name or a dict of numeric arguments, and lasts until another
        is given.
        """
        self._firsts.heed(options)
        if seed is not None:
            self._generator.manual_seed(int(seed))
        self._state = self._given.start(options, self._firsts.draw(self._generator))
        self.agents = self._with_status(ALIVE)
        return self._told(self._observer.seen(self._state), self.agents)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("No episode is under way: call reset() first.")
        step, seen = self._advance(self._joint(actions))
        assert step.disagreement_BN is not None and step.expected_error_BN is not None
        self._state, acted = step.state, set(self.agents)
        statuses = dict(zip(self.possible_agents, step.state.status_BN.tolist()[0], strict=False))
        involved = [name for name, status in statuses.items() if status == ALIVE or name in acted]
        out_of_time = step.state.step_B.item() >= self.max_cycles
        self.agents = [] if out_of_time else [name for name in involved if statuses[name] == ALIVE]

        observations, infos = self._told(seen, involved)
        uncertainty = (step.disagreement_BN.numpy() + step.expected_error_BN.numpy())[0].tolist()
        for name in involved:
            infos[name]["uncertainty"] = uncertainty[self._slot[name]]
        rewards, cut_short = step.reward_BP.tolist()[0], (TRUNCATED, ALIVE) if out_of_time else (TRUNCATED,)
        return (
            observations,
            {name: rewards[self._slot[name]] for name in involved},
            {name: statuses[name] == TERMINATED for name in involved},
            {name: statuses[name] in cut_short for name in involved},
            infos,
        )

    def state(self) -> np.ndarray:
        """Returns the shared state in the user's units, as [entities, columns] in the layout of `world_spec`."""
        return self.world_spec.in_user_units(self._state.values_BNF[0].numpy().copy())

    @property
    def shared_state(self) -> State:
        """This is the whole state as the model holds it, in a batch of one."""
        return self._state

    @property
    def variant(self) -> Any:
        """This is the variant that is being played, in the form that `reset` takes."""
        return self._firsts.variants_in(self._state)[0]

    def _with_status(self, status: int) -> list[AgentId]:
        statuses = self._state.status_BN[0].tolist()
        return [name for name, slot in self._slot.items() if statuses[slot] == status]

    def _advance(self, actions_BPA: Tensor) -> tuple[Step, Seen]:
        if self._compiled:
            return self._compiled.step_and_observe(self._state, actions_BPA, self._generator)
        step = self._server.step(self._state, actions_BPA, self._generator, uncertainty=True)
        return step, self._observer.seen(step.state, self._state, actions_BPA)

    def _joint(self, actions: ByAgent) -> Tensor:
        joint = np.zeros((1, len(self.possible_agents), self.world_spec.action_width), np.float32)
        for name in self.agents:
            if name not in actions:
                raise ValueError(f"There is no action for {name!r}.")
            space, action = self.world_spec.role_of[name].actions, actions[name]
            if space.type == "Discrete" and isinstance(action, _WHOLE) and space.low[0] <= action <= space.high[0]:
                joint[0, self._slot[name], 0] = int(action) - space.low[0]  # This is ten times as quick as the rest.
                continue
            try:
                row = space.flatten(action)
                if not np.isfinite(row).all():
                    raise ValueError("it isn't finite")
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise ValueError(f"The action of {name!r} doesn't fit its space: {error}.") from None
            joint[0, self._slot[name], : space.width] = row.clip(*space.flat_bounds)
        return torch.from_numpy(joint)

    def _told(self, seen: Seen, names: list[AgentId]) -> tuple[ByAgent, ByAgent]:
        spec, observations = self.world_spec, {}
        infos: ByAgent = {name: {} for name in self.possible_agents}
        for role, rows_BGO, masks_BGD in zip(spec.roles, seen.rows_BGO, seen.masks_BGD, strict=True):
            values = role.observations.unflatten_rows(rows_BGO.numpy()[0], clip=role.name not in spec.unbounded_roles)
            for seat, slot in enumerate(role.slots):
                observations[name := self.possible_agents[slot]] = values[seat]
                if role.mask:
                    infos[name]["action_mask"] = role.actions.unflatten_mask(masks_BGD.numpy()[0, seat])
        if self._infos and seen.infos_BPI is not None:
            for info, numbers in zip(infos.values(), seen.infos_BPI.tolist()[0], strict=True):
                for key, number in zip(self._infos.names, numbers, strict=True):
                    info[key] = bool(number) if key in self._infos.flags else number
        return {name: observations[name] for name in names}, {name: infos[name] for name in names}
