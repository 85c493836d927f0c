"""A player here steers a real episode toward what the learned world is likely to get wrong."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from agents.imagination import Imagination, Rollout
from agents.team import Team
from prowl.worlds.playing.players import by_agent
from prowl.worlds.reference.reference import Frame, first_states
from world_model.data.spec import AgentId
from world_model.data.state import ABSENT, ALIVE, TERMINATED, State
from world_model.envs.steps import CompiledServer
from world_model.networks.model import SimulationModel

HORIZON, COMMIT = 6, 3


class SteeringPlayer:
    """Imagines `futures` of the team's play from the real state, and begins the one with the highest `promise`.

    It looks again after `COMMIT` steps. Where agents join or actions are masked, a plan may be void sooner.
    """

    def __init__(
        self,
        model: SimulationModel,
        team: Team,
        futures: int,
        promise: Callable[[Rollout], Tensor],
        compiled: CompiledServer | None = None,
    ) -> None:
        self._imagination = Imagination(model, compiled)
        self._team, self._futures, self._promise = team, futures, promise
        self._commit = 1 if any(role.mask for role in model.spec.roles) else COMMIT
        self.begin(0)

    def begin(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._last: tuple[State, Tensor] | None = None  # the real state before, and the joint action taken in it
        self._plan: list[tuple[Tensor, Tensor]] = []  # who is expected to act, and how

    def act(self, frame: Frame) -> Mapping[AgentId, Any]:
        spec = self._imagination.spec
        state = first_states(spec, [frame]).with_history(max(spec.history, self._team.settings.memory))
        if self._last:
            before, status_BN, count = self._last[0], state.status_BN, len(spec.participants)
            ended_BP = (status_BN[:, :count] == ABSENT) & (before.status_BN[:, :count] != ABSENT)
            status_BN[:, :count][ended_BP] = TERMINATED  # or it would be imagined as yet to join
            state = before.advance(self._last[1], state.values_BNF, status_BN)
        acting_P = state.alive_BN[0, : len(spec.participants)]
        if not self._plan or not torch.equal(self._plan[0][0], acting_P):
            self._plan = self._best_future(state)
        actions_PA = self._plan.pop(0)[1]
        self._last = state, actions_PA[None]
        return by_agent(spec, actions_PA.numpy(), frame.observations)

    def _best_future(self, state: State) -> list[tuple[Tensor, Tensor]]:
        starts = state[torch.zeros(self._futures, dtype=torch.long)]
        rollout = self._imagination.play(self._team.networks, starts, HORIZON, self._generator, uncertainty=True)
        best, participants = int(self._promise(rollout).argmax()), rollout.actions_TBPA.shape[2]
        acting_TP = rollout.status_TBN[:-1, best, :participants] == ALIVE
        return list(zip(acting_TP, rollout.actions_TBPA[:, best], strict=True))[: self._commit]
