"""A batch of shared states, each with the short history that the simulation model sees."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from world_model.data.spec import WorldSpec
from world_model.errors import SpecError

# An entity's status. A participant that has ended never returns, unless the spec says that it `rejoins`.
ABSENT, ALIVE, TERMINATED, TRUNCATED = range(4)


@dataclass(frozen=True)
class State:
    values_BNF: Tensor
    status_BN: Tensor
    past_values_BHNF: Tensor  # most recent first; the first state repeats where the past runs out
    past_actions_BHPA: Tensor
    step_B: Tensor
    tiles_BXY: Tensor

    def __len__(self) -> int:
        return len(self.step_B)

    def __getitem__(self, rows: Tensor | slice) -> "State":
        return self.map(lambda tensor: tensor[rows])

    @property
    def alive_BN(self) -> Tensor:
        return self.status_BN == ALIVE

    @property
    def history(self) -> int:
        return self.past_values_BHNF.shape[1]

    @property
    def happened_BH(self) -> Tensor:
        """It is false for the past steps that lie before the episode's start."""
        return torch.arange(self.history, device=self.step_B.device) < self.step_B[:, None]

    def with_history(self, steps: int) -> "State":
        """Returns these states with so many past steps. Only an episode's first states can be given more."""
        if steps == self.history:
            return self
        values_BHNF, actions_BHPA = self.past_values_BHNF[:, :steps], self.past_actions_BHPA[:, :steps]
        if steps > self.history:
            if self.step_B.any():
                raise SpecError(f"The model needs {steps} past steps, and these states carry {self.history}.")
            values_BHNF = self.values_BNF[:, None].expand(-1, steps, -1, -1)
            actions_BHPA = actions_BHPA.new_zeros(len(self), steps, *actions_BHPA.shape[2:])
        return replace(self, past_values_BHNF=values_BHNF, past_actions_BHPA=actions_BHPA)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def map(self, change: Callable[[Tensor], Tensor]) -> "State":
        return State(**{name: change(tensor) for name, tensor in self.tensors().items()})

    def to(self, device: torch.device | str) -> "State":
        return self.map(lambda tensor: tensor.to(device))

    def where(self, chosen_B: Tensor, other: "State") -> "State":
        """Returns these states, with the other's in the chosen worlds."""
        pairs = zip(self.tensors().values(), other.tensors().values(), strict=True)
        return State(*(torch.where(chosen_B.view(-1, *[1] * (own.ndim - 1)), theirs, own) for own, theirs in pairs))

    def advance(self, actions_BPA: Tensor, values_BNF: Tensor, status_BN: Tensor) -> "State":
        """The next state, with this one moved into its history."""
        history = self.past_values_BHNF.shape[1]
        return State(
            values_BNF,
            status_BN,
            torch.cat([self.values_BNF[:, None], self.past_values_BHNF], 1)[:, :history],
            torch.cat([actions_BPA[:, None], self.past_actions_BHPA], 1)[:, :history],
            self.step_B + 1,
            self.tiles_BXY,
        )

    @staticmethod
    def first(spec: WorldSpec, values: np.ndarray, alive: np.ndarray, tiles: np.ndarray) -> "State":
        """States with no past, from [B, N, F] values, [B, N] flags and [B, X, Y] tiles."""
        values_BNF = torch.from_numpy(values)
        return State(
            values_BNF,
            torch.from_numpy(alive).long() * ALIVE,
            values_BNF[:, None].expand(-1, spec.history, -1, -1),
            torch.zeros(len(values), spec.history, len(spec.participants), spec.action_width),
            torch.zeros(len(values), dtype=torch.long),
            torch.from_numpy(tiles),
        )
