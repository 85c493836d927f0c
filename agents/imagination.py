"""Policies playing in the learned world: each step is one forward pass for all worlds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from agents.policies.network import PolicyNetwork
from agents.recollection import Memories
from world_model.data.episode import Episode
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.devices import generator_on, is_free_to_read
from world_model.envs.steps import CompiledServer, ReplayedServer
from world_model.errors import NotFinite
from world_model.networks.model import SimulationModel
from world_model.simulation.server import NOT_FINITE, Step, WorldServer
from world_model.simulation.views import views_of


@dataclass(frozen=True)
class Decisions:
    """What one kind saw and did. It has one more input than actions: the last observation."""

    inputs_TBGO: Tensor
    distribution_TBGD: Tensor
    drawn_TBGA: Tensor


@dataclass(frozen=True)
class Opponents:
    """Frozen policies, and the seats that they hold."""

    networks: Sequence[PolicyNetwork]
    seats_BP: Tensor

    def taking_seats(self, role_index: int, slots_G: Tensor, inputs_BGO: Tensor, distribution_BGD: Tensor) -> Tensor:
        """Returns one kind's action distributions, with the opponents' own in the seats that they hold."""
        network, held_BG = self.networks[role_index], self.seats_BP[:, slots_G]
        if not is_free_to_read(held_BG):
            return torch.where(held_BG[..., None], network.distribution(inputs_BGO), distribution_BGD)
        if held_BG.any():
            distribution_BGD[held_BG] = network.distribution(inputs_BGO[held_BG])
        return distribution_BGD


@dataclass(frozen=True)
class Rollout:
    start: State
    steps: list[Step]
    actions_TBPA: Tensor
    decisions: list[Decisions]  # by role

    @property
    def status_TBN(self) -> Tensor:
        """T+1 rows, from the start on."""
        return torch.stack([self.start.status_BN, *(step.state.status_BN for step in self.steps)])

    @property
    def rewards_TBP(self) -> Tensor:
        return torch.stack([step.reward_BP for step in self.steps])

    @property
    def values_TBNF(self) -> Tensor:
        """T+1 rows, from the start on."""
        return torch.stack([self.start.values_BNF, *(step.state.values_BNF for step in self.steps)])

    def to(self, device: torch.device | str) -> "Rollout":
        def moved(record: Any) -> Any:
            parts = (None if part is None else part.to(device) for part in vars(record).values())
            return type(record)(*parts)

        steps, decisions = list(map(moved, self.steps)), list(map(moved, self.decisions))
        return Rollout(self.start.to(device), steps, self.actions_TBPA.to(device), decisions)

    def episodes(self) -> list[Episode]:
        """Each world's play, up to where its last participant ended."""
        values = self.values_TBNF.numpy()
        status, rewards, actions = self.status_TBN.numpy(), self.rewards_TBP.numpy(), self.actions_TBPA.numpy()
        acted, after = status[:-1, :, : rewards.shape[-1]] == ALIVE, status[1:, :, : rewards.shape[-1]]
        return [
            Episode(
                values[: length + 1, world],
                status[: length + 1, world] == ALIVE,
                actions[:length, world],
                rewards[:length, world],
                (acted & (after == TERMINATED))[:length, world],
                (acted & (after == TRUNCATED))[:length, world],
                self.start.tiles_BXY[world].numpy(),
            )
            for world, length in enumerate(acted.any(-1).sum(0))
        ]


class Imagination:
    def __init__(
        self, model: SimulationModel, compiled: CompiledServer | None = None, cuda_graphs: bool = False
    ) -> None:
        """`compiled` takes the steps on the CPU, for as many worlds as it was made for. `cuda_graphs` is for a GPU."""
        self.spec = model.spec
        self.server, self._compiled = WorldServer(model), compiled
        self._on_device = ReplayedServer(self.server) if cuda_graphs else self.server
        self.views = views_of(model.spec, model.change_scale.device)

    def to(self, device: torch.device) -> "Imagination":
        """Moves its model and its views to a device, and returns itself."""
        for module in (self.server, *self.views):
            module.to(device)
        return self

    @torch.no_grad()
    def play(
        self,
        networks: Sequence[PolicyNetwork],
        start: State,
        horizon: int,
        generator: torch.Generator,
        *,
        explore: bool = True,
        uncertainty: bool = False,
        opponents: Opponents | None = None,
        memories: Memories | None = None,
    ) -> Rollout:
        """Plays for `horizon` steps or, on the CPU, until every participant of every world has ended.

        Unless `memories` are given, the agents warm theirs up on the starts' own past, which may be longer than the
        model's. On an accelerator no step waits for a value. The predictions are checked once, at the end.
        """
        memories = memories or Memories.recalled(networks, self.views, start)
        start = start.with_history(self.spec.history)
        participants, on_cpu = len(self.spec.participants), start.step_B.is_cpu
        state, joint_actions, finite = start, [], torch.ones((), dtype=torch.bool, device=start.step_B.device)
        steps: list[Step] = []
        records: list[tuple[list[Tensor], list[Tensor], list[Tensor]]] = [([], [], []) for _ in networks]
        while True:
            seen = self._observe(networks, state, memories, [inputs for inputs, _, _ in records])
            if len(steps) == horizon or (on_cpu and not state.alive_BN[:, :participants].any()):
                break
            actions_BPA = state.values_BNF.new_zeros(len(state), participants, self.spec.action_width)
            for index, (network, view, (inputs, distributions, drawn)) in enumerate(
                zip(networks, self.views, records, strict=True)
            ):
                distributions.append(network.distribution(inputs[-1]))
                if opponents:
                    distributions[-1] = opponents.taking_seats(index, view.slots, inputs[-1], distributions[-1])
                drawn.append(network.draw(distributions[-1], generator if explore else None))
                actions_BPA[:, view.slots, : network.role.actions.width] = network.action_columns(drawn[-1])
            joint_actions.append(actions_BPA * state.alive_BN[:, :participants, None])
            memories = memories.after(networks, self.views, state, seen, actions_BPA)
            if on_cpu:
                step = (self._compiled or self.server).step(
                    state, joint_actions[-1], generator, uncertainty=uncertainty
                )
            else:
                noise = self.server.draw_noise(len(state), generator)
                step, sound = self._on_device.step_with_noise(state, joint_actions[-1], noise, uncertainty=uncertainty)
                finite &= sound
            steps.append(step)
            state = step.state
        if not (finite.is_meta or finite):
            raise NotFinite(NOT_FINITE)
        decisions = [Decisions(*(torch.stack(field) for field in record)) for record in records]
        return Rollout(start, steps, torch.stack(joint_actions), decisions)

    def _observe(
        self, networks: Sequence[PolicyNetwork], state: State, memories: Memories, seen: Sequence[list[Tensor]]
    ) -> list[Tensor]:
        """Appends each kind's inputs to its list, and returns them."""
        for network, view, memory, inputs in zip(networks, self.views, memories.by_role, seen, strict=True):
            seen_BGO = view(state)
            inputs.append(network.inputs(seen_BGO, inputs[-1] if inputs else seen_BGO, view.mask(state), None, memory))
        return [inputs[-1] for inputs in seen]


def imagine_on(
    device: torch.device,
    model: SimulationModel,
    networks: Sequence[PolicyNetwork],
    start: State,
    horizon: int,
    generator: torch.Generator,
    **options: Any,
) -> Rollout:
    """Plays copies of a model and its policies on a device. What it takes, and what it returns, is on the CPU."""
    if device.type != "cpu":
        model, networks = copy.deepcopy(model), [copy.deepcopy(network).to(device) for network in networks]
        generator = generator_on(device).manual_seed(int(torch.randint(2**62, (), generator=generator)))
    rollout = Imagination(model).to(device).play(networks, start.to(device), horizon, generator, **options)
    return rollout if device.type == "meta" else rollout.to("cpu")
