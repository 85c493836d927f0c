"""The memories of a whole team, as they are carried through a batch of worlds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from agents.policies.network import PolicyNetwork
from agents.team import Team
from world_model.data.episode import Episode
from world_model.data.state import ALIVE, State
from world_model.data.timeline import Timeline, batches
from world_model.simulation.views import View, views_of


@dataclass(frozen=True)
class Memories:
    """It has a tensor of the shape [B, G, M] for each kind, or None for a kind without a memory."""

    by_role: Sequence[Tensor | None]

    @staticmethod
    def recalled(
        networks: Sequence[PolicyNetwork], views: Sequence[View], state: State, acted_BHN: Tensor | None = None
    ) -> "Memories":
        """Warms the memories up on the past that these states carry."""
        pairs = zip((network.memory for network in networks), views, strict=True)
        return Memories([memory.recall(view, state, acted_BHN) if memory else None for memory, view in pairs])

    @staticmethod
    def from_episodes(team: Team, starts: State, episodes: Sequence[Episode]) -> "Memories":
        """Warms them up on the real episodes that the starts are from. Any other start has only its own past."""
        timeline, views = Timeline(replace(team.spec, history=team.settings.memory), episodes), views_of(team.spec)
        memories, rows_B = Memories.recalled(team.networks, views, starts), timeline.rows_of(starts)
        for found in batches(torch.nonzero(rows_B >= 0)[:, 0], len(team.spec.entities)):
            acted_BHN = timeline.status[timeline.preceding(rows_B[found])] == ALIVE
            real = Memories.recalled(team.networks, views, timeline.states(rows_B[found]), acted_BHN)
            for memory_BGM, real_BGM in zip(memories.by_role, real.by_role, strict=True):
                if memory_BGM is not None and real_BGM is not None:
                    memory_BGM[found] = real_BGM
        return memories

    def __getitem__(self, rows_B: Tensor) -> "Memories":
        return Memories([None if memory is None else memory[rows_B] for memory in self.by_role])

    def to(self, device: torch.device) -> "Memories":
        return Memories([None if memory is None else memory.to(device) for memory in self.by_role])

    def after(
        self,
        networks: Sequence[PolicyNetwork],
        views: Sequence[View],
        state: State,
        seen: Sequence[Tensor],
        actions_BPA: Tensor,
    ) -> "Memories":
        """Adds a step from `state`. `seen` has each kind's observations of it, or inputs that begin with those."""
        by_role = list(self.by_role)
        for index, (network, view, memory_BGM) in enumerate(zip(networks, views, by_role, strict=True)):
            if network.memory and memory_BGM is not None:
                own_BGA = actions_BPA[:, view.slots, : view.role.actions.width]
                added_BGM = network.memory.after(memory_BGM, seen[index], own_BGA)
                by_role[index] = torch.where(state.alive_BN[:, view.slots, None], added_BGM, memory_BGM)
        return Memories(by_role)

    def beside(self, values_BNF: Tensor) -> Tensor:
        """Returns the states as a `SharedCritic` takes them: with every memory appended, if there is any."""
        held = [memory.flatten(1) for memory in self.by_role if memory is not None]
        return torch.cat([values_BNF.flatten(1), *held], 1)[:, None] if held else values_BNF
