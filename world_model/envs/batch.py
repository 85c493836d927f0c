"""Many copies of the learned world step together, as tensors on one device."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from world_model.data.spec import AgentId, WorldSpec
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.devices import generator_on, is_free_to_read
from world_model.envs.first_states import FirstStates
from world_model.envs.given_states import GivenStates
from world_model.envs.steps import BatchStep, Compilation, Seen
from world_model.envs.tensor_spaces import TensorSpace, map_leaves
from world_model.errors import NotFinite
from world_model.simulation.checkpoint import LearnedWorld
from world_model.simulation.server import NOT_FINITE

ByAgent = dict[AgentId, Any]


class WorldBatch:
    """Everything that it takes and gives is a dict by agent, of tensors with the worlds first.

    Every agent has an entry on every step. Its info has `alive`, which says in which worlds it acts next, and
    `action_mask` if it has one. Its actions in the other worlds are ignored.

    A world that has ended resets itself on the next step, as in Gymnasium. That step returns its first observation,
    with no reward. Setting `max_cycles` changes the time limit.
    """

    def __init__(
        self,
        world: LearnedWorld,
        worlds: int,
        device: torch.device | str = "cpu",
        uncertainty: bool = False,
        compiled: Compilation = False,
    ) -> None:
        """With `compiled`, the step is one graph. On a GPU, that is replayed as a CUDA graph."""
        self.world_spec = spec = world.model.spec
        self.worlds, self.device, self.max_cycles = worlds, torch.device(device), spec.max_steps
        self.possible_agents = [entity.name for entity in spec.participants]
        self.observation_spaces = {name: role.observations.to_gymnasium() for name, role in spec.role_of.items()}
        self.action_spaces = {name: role.actions.to_gymnasium() for name, role in spec.role_of.items()}
        module = BatchStep(world, uncertainty).to(device)
        self._server, self._observer, self._infos = module.server, module.observer, world.infos
        self._observations = [
            TensorSpace(role.observations, clip=role.name not in spec.unbounded_roles).to(device) for role in spec.roles
        ]
        self._actions, self._resets = _JointActions(spec, self.device), world.resets.to(device)
        self._firsts, self._given = FirstStates(self._resets, spec.variants, worlds), GivenStates(world, worlds)
        self._uncertainty = uncertainty
        self._generator = generator_on(self.device)
        self._generator.seed()
        self._state: State | None = None
        self._ended_B = torch.zeros(worlds, dtype=torch.bool, device=device)
        self._finite = torch.ones((), dtype=torch.bool, device=device)
        self._misfit_P = torch.zeros(len(self.possible_agents), dtype=torch.bool, device=device)
        self._step: Callable[..., Sequence[Tensor]] = module
        if compiled:
            actions_BPA = torch.zeros(worlds, len(self.possible_agents), spec.action_width, device=device)
            examples = self._inputs(self._fresh(), actions_BPA)
            self._step = module.compiled(examples, native=compiled == "native")

    @property
    def ended(self) -> Tensor:
        """This flags the worlds whose episode ended on the last step."""
        return self._ended_B

    @property
    def shared_state(self) -> State:
        """This is every world's state as the model holds it."""
        if self._state is None:
            raise RuntimeError("No episode is under way: call reset() first.")
        return self._state

    @property
    def variants(self) -> list[Any]:
        """This is the variant that each world is playing, in the form that `reset` takes."""
        return self._firsts.variants_in(self.shared_state)

    def reset(
        self, seed: int | None = None, mask: Tensor | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Starts new episodes from the reference's own first states: in every world, or in those that `mask` flags.

        The option `variant` is a name, a dict of numeric arguments, or a list with one of those for each world. It
        lasts until another is given. With None, as at first, each episode gets a variant at random.

        The options `observation` and `state` choose where these episodes begin, as in `LearnedEnv.reset`. Each of
        their arrays is for every world, or has the worlds first.
        """
        mask_B = None if mask is None else torch.as_tensor(mask, device=self.device)
        if mask_B is not None and (mask_B.shape, mask_B.dtype) != ((self.worlds,), torch.bool):
            raise ValueError(f"The mask must hold {self.worlds} booleans, one for each world.")
        self._firsts.heed(options, mask_B)
        if seed is not None:
            self._generator.manual_seed(int(seed))
        start = self._given.start(options, self._fresh())
        if mask_B is None:
            self._state, self._ended_B = start, torch.zeros_like(self._ended_B)
        else:
            self._state = self.shared_state.where(mask_B, start)
            self._ended_B = self._ended_B & ~mask_B
        return self._told(self._observer.seen(self._state))

    def step(self, actions: Mapping[AgentId, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Returns observations, rewards, terminations, truncations and infos. It never waits for the device."""
        state, count, restart_B = self.shared_state, len(self.possible_agents), self._ended_B
        acting_BP = self._acting_BP()
        actions_BPA, misfit_P = self._actions.join(actions, acting_BP)
        self._misfit_P |= misfit_P
        self._check_if_free()
        following, reward_BP, uncertainty_BP, finite_B, seen = BatchStep.results(
            self._step(*self._inputs(state, actions_BPA)), len(self._observations)
        )
        self._finite &= finite_B.all()
        self._check_if_free()

        status_BP, running_B1 = following.status_BN[:, :count], ~restart_B[:, None]
        alive_BP, late_B1 = status_BP == ALIVE, (following.step_B >= self.max_cycles)[:, None]
        terminated_BP = acting_BP & (status_BP == TERMINATED)
        truncated_BP = (acting_BP & (status_BP == TRUNCATED)) | (running_B1 & late_B1 & alive_BP)
        self._state, self._ended_B = following, ~restart_B & (late_B1[:, 0] | ~alive_BP.any(1))

        observations, infos = self._told(seen)
        fields = {"uncertainty": uncertainty_BP} if self._uncertainty else {}
        if self._infos and seen.infos_BPI is not None:
            for name, field_BP in zip(
                self._infos.names, (seen.infos_BPI * acting_BP[..., None]).unbind(-1), strict=True
            ):
                fields[name] = field_BP.bool() if name in self._infos.flags else field_BP
        for name, field_BP in fields.items():
            for agent, field_B in self._by_agent(field_BP).items():
                infos[agent][name] = field_B
        rewards = self._by_agent(reward_BP)
        return observations, rewards, self._by_agent(terminated_BP), self._by_agent(truncated_BP), infos

    def check(self) -> None:
        """Raises an error if, since the last check, an action didn't fit its space or a prediction wasn't finite.

        On the CPU every step does this. On an accelerator it waits for the device, so call it once in each rollout.
        """
        misfits, finite = self._misfit_P.tolist(), bool(self._finite)
        self._misfit_P.fill_(False)
        self._finite.fill_(True)
        if any(misfits):
            name = self.possible_agents[misfits.index(True)]
            raise ValueError(f"An action of {name!r} isn't finite, or isn't one of {self.action_spaces[name]}.")
        if not finite:
            raise NotFinite(NOT_FINITE)

    def _check_if_free(self) -> None:
        if is_free_to_read(self._finite):
            self.check()

    def _acting_BP(self) -> Tensor:
        return self.shared_state.alive_BN[:, : len(self.possible_agents)] & ~self._ended_B[:, None]

    def _by_agent(self, tensor_BP: Tensor) -> ByAgent:
        return dict(zip(self.possible_agents, tensor_BP.unbind(1), strict=True))

    def _fresh(self) -> State:
        return self._firsts.draw(self._generator)

    def _inputs(self, state: State, actions_BPA: Tensor) -> tuple[Tensor, ...]:
        """Returns the arguments of a `BatchStep`, for which it draws the random numbers."""
        noise, fresh = self._server.draw_noise(self.worlds, self._generator), self._fresh()
        return *vars(state).values(), *vars(fresh).values(), self._ended_B, actions_BPA, *vars(noise).values()

    def _told(self, seen: Seen) -> tuple[ByAgent, ByAgent]:
        observations = dict.fromkeys(self.possible_agents)
        infos = {name: {"alive": alive_B} for name, alive_B in self._by_agent(self._acting_BP()).items()}
        by_role = zip(self.world_spec.roles, self._observations, seen.rows_BGO, seen.masks_BGD, strict=True)
        for role, space, rows_BGO, mask_BGD in by_role:
            values, flags_BGD = space.unflatten(rows_BGO), mask_BGD.to(torch.int8)
            for seat, slot in enumerate(role.slots):
                name = self.possible_agents[slot]
                observations[name] = map_leaves(itemgetter((slice(None), seat)), values)
                if role.mask:
                    infos[name]["action_mask"] = flags_BGD[:, seat]
        return observations, infos


class _JointActions:
    """Turns a dict of actions into the joint action that the simulation model takes."""

    def __init__(self, spec: WorldSpec, device: torch.device) -> None:
        self._width = spec.action_width
        self._spaces = {
            entity.name: TensorSpace(spec.role_of[entity.name].actions).to(device) for entity in spec.participants
        }
        bounds_3PA = torch.zeros(3, len(self._spaces), self._width)
        for slot, space in enumerate(self._spaces.values()):
            for index, column in enumerate(space.space.columns):
                bounds = (0, column.classes - 1, 1) if column.classes else (column.low, column.high, 0)
                bounds_3PA[:, slot, index] = torch.tensor(bounds)
        self._low_PA, self._high_PA, categorical_PA = bounds_3PA.to(device)
        self._categorical_PA = categorical_PA.bool()

    def join(self, actions: Mapping[AgentId, Any], acting_BP: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the joint action, clipped to its bounds, and flags the agents that gave an action that can't be."""
        if not isinstance(actions, Mapping):
            raise TypeError(f"Actions must be a dict by agent, with the keys {list(self._spaces)}.")
        rows = []
        for name, space in self._spaces.items():
            if name not in actions:
                raise ValueError(f"There is no action for {name!r}.")
            try:
                row_BA = space.flatten(actions[name], len(acting_BP)).detach()
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise ValueError(f"The actions of {name!r} don't fit its space: {error}.") from None
            rows.append(nn.functional.pad(row_BA, (0, self._width - row_BA.shape[1])))
        given_BPA = torch.stack(rows, 1)
        clipped_BPA = given_BPA.clamp(self._low_PA, self._high_PA)
        fits_BPA = torch.where(self._categorical_PA, given_BPA == clipped_BPA.round(), given_BPA.isfinite())
        misfit_P = (acting_BP & ~fits_BPA.all(-1)).any(0)
        return torch.where(acting_BP[..., None] & fits_BPA, clipped_BPA, 0.0), misfit_P
