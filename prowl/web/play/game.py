"""Plays one round in the learned world, which every client shares."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from agents.imagination import Rollout
from agents.recollection import Memories
from prowl.web.play.game_models import GameModels
from world_model.data.episode import Episode
from world_model.data.state import TERMINATED, State
from world_model.simulation.server import Step, WorldServer
from world_model.simulation.views import View, views_of


class Game:
    def __init__(self, cast: GameModels, steps: int, remembered: int, generator: torch.Generator) -> None:
        """A round lasts `steps` steps, and keeps the last `remembered` of them for reports."""
        self.models, self.steps, self.spec, self._generator = cast, steps, cast.world.model.spec, generator
        self._server, self._views, resets = WorldServer(cast.world.model), views_of(self.spec), cast.world.resets
        self.state = resets[torch.randint(len(resets), (1,), generator=generator)]
        self.scores_P, self.rewards_P = torch.zeros(2, len(self.spec.participants))
        self._abandoned = False
        self._earlier: dict[str, Tensor] = {}
        self._memories = Memories.recalled(cast.team.networks, self._views, self.state)
        self._recent: deque[tuple[State, Tensor, Step]] = deque(maxlen=remembered)

    @property
    def step(self) -> int:
        return int(self.state.step_B)

    @property
    def ending(self) -> str | None:
        """This says how the round ended, and is None until it has."""
        if self._abandoned:
            return "abandoned"
        if self.state.alive_BN[0, : len(self.scores_P)].any():
            return "truncated" if self.step >= self.steps else None
        before, statuses_P = self._recent[-1][0], self.state.status_BN[0, : len(self.scores_P)]
        last_P = before.alive_BN[0, : len(self.scores_P)]
        return "terminated" if (statuses_P[last_P] == TERMINATED).all() else "truncated"

    def abandon(self) -> None:
        self._abandoned = True

    @torch.no_grad()
    def tick(self, chosen: Mapping[int, np.ndarray]) -> None:
        """Agents act for every slot that isn't in `chosen`, and wherever the choice there is illegal."""
        state, team = self.state, self.models.team
        actions_BPA = torch.zeros(1, len(self.scores_P), self.spec.action_width)
        for network, view, memory in zip(team.networks, self._views, self._memories.by_role, strict=True):
            role, seen_BGO = view.role, view(state)
            inputs = network.inputs(seen_BGO, self._earlier.get(role.name, seen_BGO), view.mask(state), None, memory)
            self._earlier[role.name] = seen_BGO
            drawn = network.draw(network.distribution(inputs), self._generator if team.samples else None)
            actions_BPA[:, view.slots, : role.actions.width] = network.action_columns(drawn)
            for slot in chosen.keys() & role.slots:
                if _is_legal(view, state, slot, chosen[slot]):
                    actions_BPA[0, slot, : role.actions.width] = torch.from_numpy(chosen[slot])
        actions_BPA *= state.alive_BN[:, : len(self.scores_P), None]
        seen = list(self._earlier.values())
        self._memories = self._memories.after(team.networks, self._views, state, seen, actions_BPA)
        step = self._server.step(state, actions_BPA, self._generator)
        self._recent.append((state, actions_BPA, step))
        self.state, self.rewards_P = step.state, step.reward_BP[0]
        self.scores_P += self.rewards_P

    def recent(self) -> Episode | None:
        """Returns the remembered steps, marked as restored if they don't reach back to the round's start."""
        if not self._recent:
            return None
        states, actions, steps = zip(*self._recent, strict=True)
        (episode,) = Rollout(states[0], list(steps), torch.stack(actions), []).episodes()
        return replace(episode, restored=bool(states[0].step_B))


def _is_legal(view: View, state: State, slot: int, action: np.ndarray) -> bool:
    if not view.role.mask:
        return True
    return view.role.actions.allows(action, view.mask(state)[0, view.role.slots.index(slot)].cpu().numpy())
