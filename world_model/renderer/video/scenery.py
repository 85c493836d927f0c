"""The scenery is what lies behind the sprites. Each pixel is copied from the keyframe, or painted from the state."""

import math

import torch
from torch import Tensor, nn

from world_model.data.frames import PATCH
from world_model.networks.encoding import constant

_LINE = 16  # numbers for each row and each column of patches
_PIXELS = PATCH**2


class Scenery(nn.Module):
    def __init__(self, width: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.grid = rows, columns = shape[0] // PATCH, shape[1] // PATCH
        self.waves_SD = constant(_waves(rows, columns))
        self.where = nn.Linear(self.waves_SD.shape[1], width)
        self.seen = nn.Linear(_PIXELS, width, bias=False)
        self.whole = nn.Linear(width, width)
        self.lines = nn.Sequential(nn.Linear(width, 32), nn.Linear(32, (rows + columns) * _LINE))
        self.crossed = nn.Linear(3 * _LINE, width, bias=False)
        self.block = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        self.outputs = nn.ModuleList(nn.Linear(width, _PIXELS) for _ in range(4))  # Small matrices are quick to train.
        self.lasting = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))  # Some colours are never scenery.
        for output in self.outputs:
            nn.init.zeros_(output.get_parameter("weight"))

    def forward(self, key_BSCQ: Tensor, hidden_BD: Tensor, patches_BS: Tensor) -> Tensor:
        """The keyframe has a fourth channel, which marks where its sprites were."""
        (colours_BSCQ, covered_BS1Q), (rows, columns) = key_BSCQ.split([3, 1], 2), self.grid
        lines_BLD = self.lines(hidden_BD).unflatten(1, (-1, _LINE))
        row_BSD, column_BSD = (
            lines_BLD.gather(1, line_BS[..., None].expand(-1, -1, _LINE))
            for line_BS in (patches_BS // columns, rows + patches_BS % columns)
        )
        hidden_BSD = (
            self.where(self.waves_SD[patches_BS]) * (1 + self.whole(hidden_BD)[:, None])
            + self.crossed(torch.cat([row_BSD, column_BSD, row_BSD * column_BSD], -1))
            + self.seen(colours_BSCQ.mean(2) - 0.5)
        )
        hidden_BSD = nn.functional.silu(hidden_BSD + self.block(hidden_BSD))
        *paint, kept_BSQ = (output(hidden_BSD) for output in self.outputs)
        kept_BSQ = (4 * kept_BSQ + 4 * self.lasting(colours_BSCQ.mT - 0.5)[..., 0]).clamp(-12, 12).sigmoid()
        return (0.25 * torch.stack(paint, 2) + 0.5).lerp(colours_BSCQ, kept_BSQ[:, :, None] * (1 - covered_BS1Q))


def _waves(rows: int, columns: int) -> Tensor:
    """Returns Fourier features of each patch's place."""
    places_S2 = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) / max(rows, columns)
    angles_SD = (places_S2[..., None] * math.pi * torch.tensor([1, 2, 3, 5, 8, 13])).flatten(1)
    return torch.cat([angles_SD.sin(), angles_SD.cos()], 1)
