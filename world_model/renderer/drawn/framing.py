"""What falls in a participant's frame, and where."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from world_model.data.declarations import Camera
from world_model.data.spec import WorldSpec
from world_model.errors import SpecError
from world_model.networks.encoding import constant
from world_model.networks.geometry import LineOfSight, square, square_index

MAX_RADIUS, MAX_PIXELS = 16, 32


@dataclass(frozen=True)
class Shots:
    """Frames to make: each is a state, the state before it, and who is looking. There are no pixels here."""

    values_BNF: Tensor
    alive_BN: Tensor
    before_BNF: Tensor
    was_alive_BN: Tensor
    tiles_BXY: Tensor
    viewer_B: Tensor

    def to(self, device: torch.device) -> "Shots":
        return Shots(**{name: value.to(device) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Placement:
    centre_BD: Tensor  # the middle of the frame, in patches from the world's origin
    visible_BS: Tensor
    offset_BND: Tensor  # of each entity from the middle, in patches
    in_view_BN: Tensor  # whether that place is in the frame and in sight


class Framing(nn.Module):
    def __init__(self, spec: WorldSpec, camera: Camera) -> None:
        super().__init__()
        _check(spec, camera)
        self.camera, self.columns = camera, spec.position_columns[:2]
        self.offsets_SD = constant(square(camera.radius))
        self.sight = LineOfSight(spec, camera.radius) if spec.grid and camera.centre is None else None

    def centre(self, shots: Shots) -> Tensor:
        rows = torch.arange(len(shots.viewer_B), device=shots.viewer_B.device)
        own_BD = shots.values_BNF[rows, shots.viewer_B][:, self.columns]
        fixed = self.camera.centre
        return (own_BD if fixed is None else own_BD.new_tensor(fixed).expand_as(own_BD)) / self.camera.unit

    def forward(self, shots: Shots) -> Placement:
        centre_BD, radius = self.centre(shots), self.camera.radius
        if self.sight:
            visible_BS = self.sight(shots.tiles_BXY, centre_BD[:, None])[:, 0]
        else:
            visible_BS = shots.alive_BN.new_ones(len(centre_BD), len(self.offsets_SD))
        offset_BND = shots.values_BNF[..., self.columns] / self.camera.unit - centre_BD[:, None]
        inside_BN = offset_BND.round().abs().amax(-1) <= radius
        in_sight_BN = visible_BS.gather(1, square_index(offset_BND.round(), radius))
        return Placement(centre_BD, visible_BS, offset_BND, inside_BN & in_sight_BN)

    def entity_patches(self, shots: Shots) -> Tensor:
        """[B, S]: the patches with an entity in sight."""
        placed = self(shots)
        patch_BN = square_index(placed.offset_BND.round(), self.camera.radius)
        counts_BS = torch.zeros_like(placed.visible_BS, dtype=torch.long)
        return counts_BS.scatter_add_(1, patch_BN, (placed.in_view_BN & shots.alive_BN).long()) > 0

    def weights(self, shots: Shots, entity_weight: float) -> Tensor:
        """[B, S]: how much each patch counts. An entity often spills over, so its neighbours get a quarter."""
        own_B1XY = self.entity_patches(shots).float().view(-1, 1, self.camera.side, self.camera.side)
        near_B1XY = nn.functional.max_pool2d(own_B1XY, 3, stride=1, padding=1)
        return 1 + entity_weight * torch.maximum(own_B1XY, near_B1XY / 4).flatten(1)

    def aligned(self, latents_BHSL: Tensor, then_BHD: Tensor, now_BD: Tensor) -> tuple[Tensor, Tensor]:
        """Earlier frames, shifted by the camera's motion since, and [B, H, S] which patches they still cover."""
        source_BHSD = self.offsets_SD + (now_BD[:, None] - then_BHD).round()[:, :, None]
        index_BHS = square_index(source_BHSD, self.camera.radius)
        shifted_BHSL = latents_BHSL.gather(2, index_BHS[..., None].expand_as(latents_BHSL))
        return shifted_BHSL, source_BHSD.abs().amax(-1) <= self.camera.radius


def to_patches(frames: Tensor, camera: Camera) -> Tensor:
    """[B, rows, columns, 3] to [B, S, D]"""
    side, pixels = camera.side, camera.pixels
    return frames.reshape(-1, side, pixels, side, pixels, 3).permute(0, 3, 1, 2, 4, 5).reshape(len(frames), side**2, -1)


def to_frames(patches_BSD: Tensor, camera: Camera) -> Tensor:
    side, pixels = camera.side, camera.pixels
    parts = patches_BSD.reshape(-1, side, side, pixels, pixels, 3)
    return parts.permute(0, 2, 3, 1, 4, 5).reshape(-1, camera.size, camera.size, 3)


def _check(spec: WorldSpec, camera: Camera) -> None:
    if len(spec.position_columns) < 2:
        raise SpecError("A camera needs a layout whose `position` has at least two components.")
    if not (1 <= camera.radius <= MAX_RADIUS and 1 <= camera.pixels <= MAX_PIXELS and camera.unit > 0):
        raise SpecError(
            f"A camera needs a radius from 1 to {MAX_RADIUS}, patches of 1 to {MAX_PIXELS} pixels and a positive unit, "
            f"not {camera}."
        )
    if spec.grid and (camera.unit != 1 or any(coordinate % 1 for coordinate in camera.centre or ())):
        raise SpecError("On a grid a patch is a cell, so the camera's unit is 1, and its centre is a whole cell.")
