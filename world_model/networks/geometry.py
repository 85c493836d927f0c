"""Looking things up on a grid, in batch."""

import torch
from torch import Tensor, nn

from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.encoding import constant


def square(radius: int) -> Tensor:
    """[cells, 2]: the offsets of a square, with x the slower axis."""
    steps = torch.arange(-radius, radius + 1)
    return torch.cartesian_prod(steps, steps)


def square_index(offset: Tensor, radius: int) -> Tensor:
    """Where each offset stands in `square(radius)`. One outside it counts as on its edge."""
    x, y = (offset.clamp(-radius, radius).long() + radius).unbind(-1)
    return x * (2 * radius + 1) + y


def tiles_around(tiles_BXY: Tensor, position_BND: Tensor, radius: int) -> Tensor:
    """[B, N, cells]: the tile classes of `square(radius)` round each position."""
    batch, width, height = tiles_BXY.shape
    padded_BXY, stride = nn.functional.pad(tiles_BXY, (radius,) * 4), height + 2 * radius
    x, y = position_BND.long().unbind(-1)
    corner_BN = x.clamp(0, width - 1) * stride + y.clamp(0, height - 1)
    steps = torch.arange(2 * radius + 1, device=tiles_BXY.device)
    cells = corner_BN[..., None] + (steps[:, None] * stride + steps).flatten()
    return padded_BXY.flatten(1).gather(1, cells.view(batch, -1)).view(cells.shape)


def tile_flags(spec: WorldSpec, names: tuple[str, ...]) -> Tensor:
    assert spec.grid
    return torch.tensor([tile in names for tile in spec.grid.tiles])


class LineOfSight(nn.Module):
    """A line crosses one cell for each step along its longer axis, rounding halves away from the observer."""

    def __init__(self, spec: WorldSpec, radius: int) -> None:
        super().__init__()
        assert spec.grid
        self.radius = radius
        offsets = square(radius)
        steps = offsets.abs().amax(1)
        crosses = torch.zeros(len(offsets), len(offsets))
        for index in range(1, radius):
            far = torch.nonzero(steps > index)[:, 0]
            crossed = offsets[far].sign() * (
                (2 * index * offsets[far].abs() + steps[far, None]) // (2 * steps[far, None])
            )
            crosses[square_index(crossed, radius), far] = 1
        self.crosses = constant(crosses)
        self.opaque = constant(tile_flags(spec, spec.grid.opaque).to(torch.uint8))

    def forward(self, tiles_BXY: Tensor, position_BGD: Tensor) -> Tensor:
        """[B, G, cells]: which cells of `square(radius)` each observer sees."""
        # Off the map reads as 0, so the flags are stored relative to the first class.
        flags_BXY = self.opaque[tiles_BXY.long()] ^ self.opaque[0]
        return (tiles_around(flags_BXY, position_BGD, self.radius) ^ self.opaque[0]).float() @ self.crosses == 0


class Shown(nn.Module):
    """Which entities exist and meet their kind's `shown` condition."""

    def __init__(self, spec: WorldSpec) -> None:
        super().__init__()
        conditions = [(entity.kind, spec.kind(entity.kind).shown) for entity in spec.entities]
        columns = [spec.span(kind, shown.property)[0] if shown else 0 for kind, shown in conditions]
        self.cell_N = constant(torch.arange(len(columns)) * len(spec.columns) + torch.tensor(columns))
        self.low_N = constant(torch.tensor([shown.low if shown else -torch.inf for _, shown in conditions]))
        self.high_N = constant(torch.tensor([shown.high if shown else torch.inf for _, shown in conditions]))

    def forward(self, state: State) -> Tensor:
        return self.of(state.values_BNF, state.alive_BN)

    def of(self, values_BNF: Tensor, alive_BN: Tensor) -> Tensor:
        value_BN = values_BNF.flatten(1)[:, self.cell_N]
        return alive_BN & (value_BN >= self.low_N) & (value_BN <= self.high_N)
