"""The head for positions on a grid, where a move is one of a few outcomes and never drifts."""

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.networks.encoding import constant
from world_model.networks.geometry import square

_GAIN = 4.0


class MoveHead(nn.Module):
    """The outcomes are each cell within the grid's reach, and the entity's declared home."""

    def __init__(self, spec: WorldSpec, width: int) -> None:
        super().__init__()
        assert spec.grid
        kinds = [spec.kind(entity.kind) for entity in spec.entities]
        homes = [list(spec.span(kind.name, kind.home)) if kind.home else spec.position_columns for kind in kinds]
        self.home_ND = constant(torch.tensor(homes))
        self.offsets = constant(square(spec.grid.reach).float())
        self.stays = constant(nn.functional.pad((self.offsets == 0).all(1).float(), (0, 1)))
        self.moves_N = constant(torch.from_numpy(spec.column_mask(dynamic=True))[:, spec.position_columns[0]])
        self.output = nn.Linear(width, len(self.offsets) + 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, hidden_BND: Tensor) -> Tensor:
        return _GAIN * self.output(hidden_BND) + self.stays

    def cells(self, position_BND: Tensor, values_BNF: Tensor) -> Tensor:
        """[B, N, outcomes, 2]: where each outcome leads."""
        home_BND = values_BNF.gather(-1, self.home_ND.expand(len(values_BNF), -1, -1))
        return torch.cat([position_BND[:, :, None] + self.offsets, home_BND[:, :, None]], 2)
