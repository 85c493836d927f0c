"""Policies playing in the learned world: each step is one forward pass for all worlds."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from agents.network import PolicyNetwork
from world_model.episode import Episode
from world_model.model import SimulationModel
from world_model.server import Step, WorldServer
from world_model.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.timeline import Windows
from world_model.views import views_of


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

    def status_while_sure(self, most: float) -> Tensor:
        """`status_TBN`, with each world truncated before its first step of more than this disagreement."""
        peaks = [step.disagreement_BN.amax(-1) for step in self.steps if step.disagreement_BN is not None]
        unsure_TB = torch.stack([*peaks, torch.zeros_like(peaks[0])]) > most
        unsure_TB[0] = False  # the gate has passed the start itself
        status_TBN = self.status_TBN
        return status_TBN.masked_fill((unsure_TB.cumsum(0) > 0)[..., None] & (status_TBN == ALIVE), TRUNCATED)

    def episodes(self) -> list[Episode]:
        """Each world's play, up to where its last participant ended."""
        values = torch.stack([self.start.values_BNF, *(step.state.values_BNF for step in self.steps)]).numpy()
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
    def __init__(self, model: SimulationModel) -> None:
        self.spec = model.spec
        self.server = WorldServer(model)
        self.views = views_of(model.spec, model.change_scale.device)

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
    ) -> Rollout:
        """Plays for `horizon` steps, or until every participant of every world has ended."""
        participants = len(self.spec.participants)
        state, joint_actions = start, []
        steps: list[Step] = []
        records: list[tuple[list[Tensor], list[Tensor], list[Tensor]]] = [([], [], []) for _ in networks]
        while True:
            self._observe(networks, state, [inputs for inputs, _, _ in records])
            if len(steps) == horizon or not state.alive_BN[:, :participants].any():
                break
            actions_BPA = state.values_BNF.new_zeros(len(state), participants, self.spec.action_width)
            for index, (network, view, (inputs, distributions, drawn)) in enumerate(
                zip(networks, self.views, records, strict=True)
            ):
                distributions.append(network.distribution(inputs[-1]))
                if opponents and (held_BG := opponents.seats_BP[:, view.slots]).any():
                    distributions[-1][held_BG] = opponents.networks[index].distribution(inputs[-1][held_BG])
                drawn.append(network.draw(distributions[-1], generator if explore else None))
                actions_BPA[:, view.slots, : network.role.actions.width] = network.action_columns(drawn[-1])
            joint_actions.append(actions_BPA * state.alive_BN[:, :participants, None])
            steps.append(self.server.step(state, joint_actions[-1], generator, uncertainty=uncertainty))
            state = steps[-1].state
        decisions = [Decisions(*(torch.stack(field) for field in record)) for record in records]
        return Rollout(start, steps, torch.stack(joint_actions), decisions)

    @torch.no_grad()
    def follow(self, networks: Sequence[PolicyNetwork], real: Windows) -> Rollout:
        """Recorded play, as the rollout in which these policies chose its actions."""
        state, steps, actions_TBPA = real.start, [], real.actions_BTPA.transpose(0, 1)
        seen: list[list[Tensor]] = [[] for _ in networks]
        self._observe(networks, state, seen)
        for index, actions_BPA in enumerate(actions_TBPA):
            state = state.advance(actions_BPA, real.values_BTNF[:, index], real.status_BTN[:, index])
            steps.append(Step(state, real.rewards_BTP[:, index]))
            self._observe(networks, state, seen)
        decisions = [
            Decisions(
                torch.stack(inputs),
                network.distribution(torch.stack(inputs[:-1])),
                network.as_drawn(actions_TBPA[:, :, view.slots, : network.role.actions.width]),
            )
            for network, view, inputs in zip(networks, self.views, seen, strict=True)
        ]
        return Rollout(real.start, steps, actions_TBPA, decisions)

    def _observe(self, networks: Sequence[PolicyNetwork], state: State, seen: Sequence[list[Tensor]]) -> None:
        for network, view, inputs in zip(networks, self.views, seen, strict=True):
            seen_BGO = view(state)
            inputs.append(network.inputs(seen_BGO, inputs[-1] if inputs else seen_BGO, view.mask(state)))
