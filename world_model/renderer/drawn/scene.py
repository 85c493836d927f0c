"""The state as the renderer is given it: for each patch, the geometry there and the entities on or beside it."""

import math

import torch
from torch import Tensor, nn

from world_model.data.declarations import Camera
from world_model.data.spec import WorldSpec
from world_model.networks.encoding import ColumnEncoder, constant, squash
from world_model.networks.geometry import Shown, square, square_index, tiles_around
from world_model.renderer.drawn.framing import Framing, Placement, Shots

_PERIODS = (2, 4, 8, 16, 32)  # in patches: ground textures repeat


class SceneEncoder(nn.Module):
    def __init__(self, spec: WorldSpec, camera: Camera, width: int) -> None:
        super().__init__()
        self.radius, self.width, self.classes = camera.radius, width, len(spec.grid.tiles) if spec.grid else 0
        self.framing, self.columns, self.shown = Framing(spec, camera), ColumnEncoder(spec.columns), Shown(spec)
        self.kind_ND = constant(nn.functional.one_hot(torch.tensor(spec.kind_indices), len(spec.kinds)).float())
        has_NF = torch.from_numpy(spec.column_mask())
        has_NF[:, [*spec.position_columns[:2], *spec.cell_columns]] = False
        self.has_ND = constant(has_NF[:, self.columns.sources].float())
        self.around_KD = constant(square(1))
        self.around_SK = constant(square_index(square(camera.radius)[:, None] + square(1), camera.radius + 1))
        self.turns = constant(2 * math.pi / torch.tensor(_PERIODS))

        facts = self.columns.width + len(spec.kinds) + 2 * len(spec.columns) + 7
        self.entity = nn.Sequential(nn.Linear(facts, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.stamp = nn.Linear(width, len(self.around_KD) * width)
        self.ground = nn.Linear(len(self.around_KD) * self.classes + 4 * len(_PERIODS) + 1, width)
        self.whole = nn.Linear(self.classes + len(spec.kinds), width)
        self.screen = nn.Parameter(torch.zeros(camera.side**2 * width))

    def forward(self, shots: Shots) -> Tensor:
        """[B, S, D]"""
        placed = self.framing(shots)
        return self._geometry(shots, placed) + self._entities(shots, placed) + self.screen.view(-1, self.width)

    def _geometry(self, shots: Shots, placed: Placement) -> Tensor:
        angles = ((placed.centre_BD[:, None] + self.framing.offsets_SD)[..., None] * self.turns).flatten(2)
        local, whole = (
            [angles.sin(), angles.cos(), placed.visible_BS[..., None].float()],
            [self.kind_ND[shots.viewer_B]],
        )
        if self.classes:
            tiles_BD = tiles_around(shots.tiles_BXY, placed.centre_BD[:, None], self.radius + 1)[:, 0].long()
            local.append(nn.functional.one_hot(tiles_BD, self.classes).float()[:, self.around_SK].flatten(2))
            # Which classes the map has: its theme.
            whole.append(angles.new_zeros(len(angles), self.classes).scatter_(1, shots.tiles_BXY.flatten(1).long(), 1))
        return self.ground(torch.cat(local, -1)) + self.whole(torch.cat(whole, -1))[:, None]

    def _entities(self, shots: Shots, placed: Placement) -> Tensor:
        """Each one in view stamps features on the patches round it. The effects of a step are what it changed."""
        which = torch.nonzero(placed.in_view_BN & (shots.alive_BN | shots.was_alive_BN), as_tuple=True)
        (shot_E, slot_E), offset_ED = which, placed.offset_BND[which]
        lasted_E1 = (shots.alive_BN & shots.was_alive_BN)[which][:, None]
        change_EF = (shots.values_BNF[which] - shots.before_BNF[which]) * lasted_E1
        flags = (
            shots.alive_BN[which],
            shots.was_alive_BN[which],
            self.shown.of(shots.values_BNF, shots.alive_BN)[which],
            self.shown.of(shots.before_BNF, shots.was_alive_BN)[which],
            slot_E == shots.viewer_B[shot_E],
        )
        facts = (
            squash(self.columns(shots.values_BNF[which])) * self.has_ND[slot_E],
            self.kind_ND[slot_E],
            (change_EF > 0).float(),
            (change_EF < 0).float(),
            torch.stack(flags, -1).float(),
            4 * (offset_ED - offset_ED.round()),
        )
        stamps_ED = self.stamp(self.entity(torch.cat(facts, -1))).view(-1, self.width)

        patch_EKD, (batch, patches) = offset_ED.round()[:, None] + self.around_KD, placed.visible_BS.shape
        rows_EK = shot_E[:, None] * patches + square_index(patch_EKD, self.radius)
        stamps_ED = stamps_ED * (patch_EKD.abs().amax(-1) <= self.radius).view(-1, 1)
        total_ED = stamps_ED.new_zeros(batch * patches, self.width).index_add(0, rows_EK.flatten(), stamps_ED)
        return total_ED.view(batch, patches, -1)
