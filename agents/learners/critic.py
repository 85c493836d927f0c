"""A team's critic, which sees the whole shared state. It is used only in training."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from world_model.data.properties import Column
from world_model.data.spec import WorldSpec
from world_model.networks.encoding import ColumnEncoder
from world_model.networks.perceptron import normalised_layers, zero_linear
from world_model.networks.rewards import expanded


class SharedCritic(nn.Module):
    """Predicts the team's return from each state, and keeps a slowly following copy to bootstrap from.

    Returns grow as the agents improve, so the networks predict them standardised, and their last layers are adjusted
    whenever the scale moves (PopArt, van Hasselt et al., 2016). They are compressed as rewards are, so that a few
    states near a huge penalty don't drown the differences among all the others.
    """

    def __init__(self, spec: WorldSpec, width: int, remembered: Sequence[Column] = ()) -> None:
        """`remembered` are the columns of the agents' memories, which then follow each state's own."""
        super().__init__()
        self.encoder = ColumnEncoder([*spec.columns * len(spec.entities), *remembered])
        self.online = nn.Sequential(*normalised_layers([self.encoder.width, width, width]), zero_linear(width, 1))
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.mean: Tensor = nn.Buffer(torch.zeros(()))
        self.scale: Tensor = nn.Buffer(torch.zeros(()))
        self.unit: Tensor = nn.Buffer(torch.ones(()), persistent=False)  # of the compression

    def standardised(self, values_BNF: Tensor) -> Tensor:
        return self.online(self.encoder(values_BNF.flatten(-2)))[..., 0]

    def bootstrap(self, values_BNF: Tensor) -> Tensor:
        """The value by the following copy, in the units of rewards."""
        return expanded(self._compressed_value(values_BNF), self.unit)

    def _compressed_value(self, values_BNF: Tensor) -> Tensor:
        return self.target(self.encoder(values_BNF.flatten(-2)))[..., 0] * self.scale + self.mean

    def follow_states(self, values_BNF: Tensor) -> None:
        rows_BD = values_BNF.flatten(1)
        self.encoder.refit(rows_BD, torch.ones_like(rows_BD, dtype=torch.bool), [self.online[0], self.target[0]])

    @torch.no_grad()
    def follow_values(self, values_BNF: Tensor, least_scale: Tensor) -> None:
        """Standardises by its own values of these states, which leaves every value as it was."""
        value_B = self._compressed_value(values_BNF)
        mean, scale = value_B.mean(), value_B.std(correction=0).maximum(least_scale)
        for last in (self.online[-1], self.target[-1]):
            assert isinstance(last, nn.Linear)
            last.weight *= self.scale / scale
            last.bias.copy_((last.bias * self.scale + self.mean - mean) / scale)
        self.mean, self.scale = mean, scale

    @torch.no_grad()
    def update_target(self, rate: float) -> None:
        torch._foreach_lerp_(list(self.target.parameters()), list(self.online.parameters()), rate)
