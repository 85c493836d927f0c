"""Whole numbers are often cells of a grid, and what happens next then turns on which of them are equal or adjacent."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from world_model.networks.encoding import columns_at, constant, indices

_MOST_COLUMNS = 14  # The pairs of any more would outnumber a small network's other inputs by too much.
_LEAST_VALUES, _WIDEST = 3, 64


def comparable(values_BF: Tensor, candidates: Sequence[int]) -> tuple[int, ...]:
    """Returns the columns that hold a few whole numbers each, or none if too many do."""
    found = [
        column
        for column in candidates
        if (values_S := values_BF[:, column].unique()).eq(values_S.round()).all()
        and len(values_S) >= _LEAST_VALUES
        and values_S[-1] - values_S[0] <= _WIDEST
    ]
    return tuple(found) if 1 < len(found) <= _MOST_COLUMNS else ()


class Comparisons(nn.Module):
    """For each pair of columns: whether they differ by -1, 0 or 1, and which is larger. It has no weights."""

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.first, self.second = (constant(side.clone()) for side in torch.combinations(indices(columns)).unbind(1))
        self.width = 4 * len(self.first)

    def forward(self, values_F: Tensor) -> Tensor:
        gap_D = columns_at(values_F, self.first) - columns_at(values_F, self.second)
        return torch.cat(
            [*((1 - (gap_D - offset).abs()).relu() for offset in (-1, 0, 1)), 0.5 * gap_D.clamp(-1, 1)], -1
        )
