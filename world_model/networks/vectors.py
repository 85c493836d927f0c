"""Geometry for worlds with no adapter, where nothing says which numbers are positions."""

import torch
from torch import Tensor, nn

_MAX_COLUMNS = 64


class VectorFeatures(nn.Module):
    """Treats every two adjacent columns as a possible vector, and offers its length and a contact test.

    Observations often list offsets, and what happens next often turns on their lengths, which a
    perceptron is slow to discover. Pairs that mean nothing cost a few weights.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.count = columns - 1 if 1 < columns <= _MAX_COLUMNS else 0
        self.width = 5 * self.count
        self.length: Tensor = nn.Buffer(torch.ones(self.count))  # each vector's usual length
        self.log_radius = nn.Parameter(torch.full((max(self.count, 1),), -1.0))

    def fit(self, values_BC: Tensor) -> None:
        if self.count:
            usual = _lengths(values_BC).median(0).values
            self.length = torch.where(usual > 1e-3, usual, 1.0)

    def forward(self, now_BNC: Tensor, planned_BNC: Tensor) -> Tensor:
        """Contact pushes along a vector as it is now. Rewards and ends go by where it will be."""
        radius, now, planned = self.log_radius.exp(), _lengths(now_BNC), _lengths(planned_BNC) / self.length
        push = 4 * (radius - now / self.length).relu() / now
        touch = nn.functional.hardsigmoid(32 * (radius - planned))
        return torch.cat(
            [push * now_BNC[..., :-1], push * now_BNC[..., 1:], touch, planned.clamp(max=8) - 1, 1 / (1 + 4 * planned)],
            -1,
        )


def _lengths(values: Tensor) -> Tensor:
    squares = values.square()
    return (squares[..., :-1] + squares[..., 1:] + 1e-10).sqrt()
