"""An agent's memory of its recent steps: what it observed on each, and what it then did.

A memory is one row of numbers for each agent, with the newest step first. Each step begins with a flag that says
whether it happened, so an episode starts from zeros. M counts the row's columns.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from world_model.data.declarations import Own
from world_model.data.spec import Role, WorldSpec
from world_model.data.state import State
from world_model.networks.encoding import ColumnEncoder, columns_at, constant, indices, squash
from world_model.networks.memory import NUMBER, StepAttention
from world_model.simulation.views import View

TRAIL_STEPS = 16  # by default
_WIDTH = 32
_FIRST_AVERSION = (1.0, 1.0)  # logits, for each doubling of the visits to a cell and of the attempts on it


class Memory(nn.Module):
    """Keeps some columns of each observation. A subclass decides what the policy makes of them."""

    input_width: int  # of what `inputs` returns
    feature_width: int  # of what `forward` makes of that

    def __init__(self, role: Role, steps: int, kept: Sequence[int]) -> None:
        super().__init__()
        self.role, self.steps, self.kept = role, steps, constant(indices(kept))
        self.step_columns = [NUMBER, *(role.observations.columns[index] for index in kept), *role.actions.columns]
        self.width = steps * len(self.step_columns)

    def after(self, memory_M: Tensor, observation_O: Tensor, action_A: Tensor) -> Tensor:
        """Returns the memory with one more step in it. The action is as the world takes it."""
        step_D = self._step(columns_at(observation_O, self.kept), action_A)
        return torch.cat([step_D, memory_M], -1)[..., : self.width]

    def recall(self, view: View, state: State, acted_BHN: Tensor | None = None) -> Tensor:
        """[B, G, M]: the memories that the past of these states leaves, as far back as they carry it.

        A state doesn't say who was there in its past. Without `acted_BHN`, that is whoever is there now.
        """
        state = state.with_history(min(self.steps, state.history))
        actions_BHGA = state.past_actions_BHPA[:, :, view.slots, : self.role.actions.width]
        acted_BHN = state.alive_BN[:, None] if acted_BHN is None else acted_BHN
        happened_BHG = state.happened_BH[..., None] & acted_BHN[..., view.slots]
        if not state.history:
            return actions_BHGA.new_zeros(len(state), len(view.slots), self.width)
        steps_BHGD = self._step(self._past(view, state), actions_BHGA) * happened_BHG[..., None]
        known_BGM = steps_BHGD.transpose(1, 2).flatten(2)
        return nn.functional.pad(known_BGM, (0, self.width - known_BGM.shape[-1]))

    def fit(self, memory_BM: Tensor, observation_BO: Tensor) -> None:
        """Calibrates on real memories, each of at least one step, with the observations that came next."""
        raise NotImplementedError

    def inputs(self, memory_M: Tensor, observation_O: Tensor) -> Tensor:
        """Returns the memory's part of a policy's inputs."""
        raise NotImplementedError

    def steer(self, logits: Tensor, inputs: Tensor) -> Tensor:
        """Returns a policy's outputs, with any direct effect that the memory has on them."""
        return logits

    def _past(self, view: View, state: State) -> Tensor:
        """[B, H, G, kept]"""
        earlier = (replace(state, values_BNF=values_BNF) for values_BNF in state.past_values_BHNF.unbind(1))
        return torch.stack([columns_at(view(one), self.kept) for one in earlier], 1)

    def _step(self, kept_D: Tensor, action_A: Tensor) -> Tensor:
        return nn.functional.pad(torch.cat([kept_D, action_A], -1), (1, 0), value=1.0)

    def _split(self, memory_M: Tensor) -> tuple[Tensor, ...]:
        """The flags, the kept columns and the actions, each of the shape [..., H, its own width]."""
        return memory_M.unflatten(-1, (self.steps, -1)).split([1, len(self.kept), self.role.actions.width], -1)


class ViewMemory(Memory):
    """Attends over whole observations and actions. It also shows the last change, which reveals a hidden velocity."""

    def __init__(self, role: Role, steps: int) -> None:
        observed = role.observations.width
        super().__init__(role, steps, range(observed))
        self.attention = StepAttention(self.step_columns[1:], steps, _WIDTH)
        self.changes = ColumnEncoder([NUMBER] * observed)
        self.input_width, self.feature_width = self.width + observed, _WIDTH + observed

    def fit(self, memory_BM: Tensor, observation_BO: Tensor) -> None:
        self.attention.fit(memory_BM[:, 1 : len(self.step_columns)])
        change_BO = self.inputs(memory_BM, observation_BO)[:, self.width :]
        self.changes.fit(change_BO, torch.ones_like(change_BO, dtype=torch.bool))

    def inputs(self, memory_M: Tensor, observation_O: Tensor) -> Tensor:
        change_O = (observation_O - memory_M[..., 1 : 1 + len(self.kept)]) * memory_M[..., :1]
        return torch.cat([memory_M, change_O], -1)

    def forward(self, inputs: Tensor) -> Tensor:
        steps_HD = inputs[..., : self.width].unflatten(-1, (self.steps, -1))
        recalled = self.attention(steps_HD[..., 1:], steps_HD[..., :1])
        return torch.cat([recalled, squash(self.changes(inputs[..., self.width :]))], -1)


class TrailMemory(Memory):
    """On a grid, each move attends to the recent steps that stood on the cell which it leads to, or headed for it.

    Where each action leads is fitted to real steps. The policy starts averse to such moves, and learns how much.
    """

    def __init__(self, spec: WorldSpec, role: Role, steps: int) -> None:
        super().__init__(role, steps, _own_position(spec, role))
        (choices,) = role.actions.choices
        self.position = constant(indices(spec.position_columns))
        self.move_KD: Tensor = nn.Buffer(torch.zeros(choices, 2))
        self.aversion = nn.Parameter(torch.tensor(_FIRST_AVERSION))
        self.to_repeats = nn.Parameter(torch.zeros(2))  # a further aversion, from the second doubling on
        self.input_width = self.feature_width = 2 * choices

    def fit(self, memory_BM: Tensor, observation_BO: Tensor) -> None:
        """An action's move is the commonest one that follows it, if that follows it a quarter of the time or more."""
        _, cell_BD, action_B1 = (part[:, 0] for part in self._split(memory_BM))
        moved_BD = observation_BO[:, self.kept] - cell_BD
        for choice in range(len(self.move_KD)):
            taken_BD = moved_BD[action_B1[:, 0] == choice]
            moves_KD, counts_K = taken_BD[taken_BD.any(-1)].unique(dim=0, return_counts=True)
            if len(counts_K) and 4 * counts_K.max() >= len(taken_BD):
                self.move_KD[choice] = moves_KD[counts_K.argmax()]

    def inputs(self, memory_M: Tensor, observation_O: Tensor) -> Tensor:
        happened_H1, cell_HD, action_H1 = self._split(memory_M)
        offset_HD = cell_HD - columns_at(observation_O, self.kept)[..., None, :]
        places = _numbered(offset_HD), _numbered(offset_HD) + _numbered(self.move_KD)[action_H1[..., 0].long()]
        counts = [((place_H[..., None] == _numbered(self.move_KD)) * happened_H1).sum(-2) for place_H in places]
        return (1 + torch.cat(counts, -1)).log2()

    def forward(self, inputs: Tensor) -> Tensor:
        return 0.5 * inputs

    def steer(self, logits: Tensor, inputs: Tensor) -> Tensor:
        """It changes which move is taken, and leaves the chance of moving at all as it was."""
        moves_K = self.move_KD.abs().sum(-1).sign()
        doublings_2K = inputs.unflatten(-1, (2, -1))
        shift = -(doublings_2K * self.aversion[:, None] + (doublings_2K - 1).relu() * self.to_repeats[:, None]).sum(-2)
        among_moves = (logits - 1e3 * (1 - moves_K)).log_softmax(-1)
        return logits + moves_K * (shift - (among_moves + shift).logsumexp(-1, keepdim=True))

    def _past(self, view: View, state: State) -> Tensor:
        return columns_at(state.past_values_BHNF[:, :, view.slots], self.position)


def leaves_trail(spec: WorldSpec, role: Role) -> bool:
    """Says whether a kind can have a `TrailMemory`: it observes its own cell of a grid, and makes a single choice."""
    return bool(_own_position(spec, role)) and len(role.actions.choices) == role.actions.width == 1


def _own_position(spec: WorldSpec, role: Role) -> range:
    """Returns the columns of an observation that hold the observer's cell. There may be none."""
    start = 0
    for term in spec.kind(role.name).view if spec.grid else ():
        if isinstance(term, Own) and term.property == spec.position:
            return range(start, start + 2)
        start += spec.term_width(role.name, term)
    return range(0)


def _numbered(offset_D: Tensor) -> Tensor:
    """Gives each offset between cells a number of its own."""
    return offset_D[..., 0] * 4096 + offset_D[..., 1]
