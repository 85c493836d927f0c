"""A sprite is a small picture whose look, place and angle follow from the state."""

import torch
from torch import Tensor, nn

from world_model.networks.encoding import constant

SPRITES = 6
_SIDE, _CODE = 24, 24  # pixels, and numbers that say how a sprite looks
_EDGE = (_SIDE - 1) / 2
_COVERING = 0.15  # A sprite that is more opaque than this hides the scenery of a keyframe.


class Sprites(nn.Module):
    def __init__(self, numbers: int, width: int) -> None:
        super().__init__()
        self.anchors_K2D: Tensor = nn.Buffer(torch.zeros(SPRITES, 2, numbers + 1))
        self.pose, self.bend = nn.Linear(numbers, 6 * SPRITES), nn.Linear(width, 6 * SPRITES, bias=False)
        self.codes = nn.Linear(width, SPRITES * _CODE)
        self.look = nn.Sequential(nn.Linear(_CODE, _CODE), nn.SiLU(), nn.Linear(_CODE, 4 * _SIDE**2))
        for zeroed in (self.pose.weight, self.pose.bias, self.bend.weight):
            nn.init.zeros_(zeroed)
        self.upright_22 = constant(torch.eye(2))

    def forward(self, numbers_BD: Tensor, hidden_BD: Tensor, places_BSQ2: Tensor) -> tuple[Tensor, Tensor]:
        """Returns their colours at these pixels, multiplied by their opacity, and that opacity as [B, S, 1, Q]."""
        pose_BK6 = (self.pose(numbers_BD) + 0.1 * self.bend(hidden_BD)).unflatten(1, (SPRITES, 6))
        anchored_BK2 = torch.einsum("kad,bd->bka", self.anchors_K2D[..., :-1], numbers_BD) + self.anchors_K2D[..., -1]
        centre_BK2 = anchored_BK2 + 2 * pose_BK6[..., :2]
        turn_BK22 = self.upright_22 + 0.3 * pose_BK6[..., 2:].unflatten(2, (2, 2))

        # Only the few pairs of a sprite and a patch that may overlap are worked out. Their suffix is E.
        with torch.no_grad():
            middles_BKS2 = (places_BSQ2.mean(2)[:, None] - centre_BK2[:, :, None]) @ turn_BK22
            reach_BK12 = _EDGE + 3.5 * turn_BK22.abs().sum(2, keepdim=True)
            frame_E, sprite_E, patch_E = torch.nonzero((middles_BKS2.abs() < reach_BK12).all(-1), as_tuple=True)
        own_EQ2 = (places_BSQ2[frame_E, patch_E] - centre_BK2[frame_E, sprite_E, None]) @ turn_BK22[frame_E, sprite_E]
        looks_CEQ = self._looked_up(hidden_BD, frame_E * SPRITES + sprite_E, own_EQ2)
        across_EQ, down_EQ = own_EQ2.square().unbind(-1)
        faded_EQ = -1 - ((across_EQ + down_EQ) / 24).clamp(max=5)  # It begins as a faint spot.
        opacity_EQ = (looks_CEQ[3] + faded_EQ).clamp(min=-12).sigmoid() * (across_EQ.maximum(down_EQ) < _EDGE**2)
        layers_CEQ = torch.cat([looks_CEQ[:3].sigmoid() * opacity_EQ, opacity_EQ[None]])

        count, patches, pixels, _ = places_BSQ2.shape
        total = layers_CEQ.new_zeros(count * patches, 4, pixels)
        total = total.index_add(0, frame_E * patches + patch_E, layers_CEQ.transpose(0, 1))
        colours_BSCQ, opacity_BS1Q = total.unflatten(0, (count, patches)).split([3, 1], 2)
        share_BS1Q = opacity_BS1Q.clamp(min=1).reciprocal()  # Sprites that overlap share the pixel.
        return colours_BSCQ * share_BS1Q, opacity_BS1Q * share_BS1Q

    def _looked_up(self, hidden_BD: Tensor, sprite_E: Tensor, own_EQ2: Tensor) -> Tensor:
        """Lays all the batch's sprites in one column, and samples that at each one's own coordinates."""
        looks = self.look(self.codes(hidden_BD).view(-1, _CODE))
        atlas_1CYX = looks.view(1, -1, _SIDE, 4).permute(0, 3, 1, 2)
        across_EQ, down_EQ = own_EQ2.clamp(-_EDGE, _EDGE).unbind(-1)
        down_EQ = (down_EQ + _EDGE + _SIDE * sprite_E[:, None]) * (2 / (atlas_1CYX.shape[2] - 1)) - 1
        grid_1EQ2 = torch.stack([across_EQ / _EDGE, down_EQ], -1)[None]
        return nn.functional.grid_sample(atlas_1CYX, grid_1EQ2, align_corners=True)[0]


def covered(opacity_BS1Q: Tensor) -> Tensor:
    """Marks the pixels of each patch that are under a sprite, or beside one that is."""
    side = round(opacity_BS1Q.shape[-1] ** 0.5)
    hidden = (opacity_BS1Q > _COVERING).float().view(1, -1, side, side)
    return nn.functional.max_pool2d(hidden, 3, stride=1, padding=1).view_as(opacity_BS1Q)
