"""Frames are drawn as square patches. Training draws only a few of each frame, which makes it many times quicker."""

import torch
from torch import Tensor

from world_model.data.frames import PATCH


def to_patches(frames_BCYX: Tensor) -> Tensor:
    """Returns [B, S, C, Q], row by row."""
    return _grid(frames_BCYX).flatten(4).flatten(1, 2)


def some_patches(frames_BCYX: Tensor, rows_B: Tensor, patches_BS: Tensor) -> Tensor:
    """Returns [B, S, C, Q] for these patches of these frames, without copying the rest."""
    across = frames_BCYX.shape[3] // PATCH
    return _grid(frames_BCYX)[rows_B[:, None], patches_BS // across, patches_BS % across].flatten(3)


def to_frames(patches_BSCQ: Tensor, shape: tuple[int, int]) -> Tensor:
    parts = patches_BSCQ.reshape(len(patches_BSCQ), shape[0] // PATCH, shape[1] // PATCH, -1, PATCH, PATCH)
    return parts.permute(0, 3, 1, 4, 2, 5).reshape(len(parts), -1, *shape)


def pixel_places(shape: tuple[int, int]) -> Tensor:
    """Returns the column and the row of each pixel, as [S, Q, 2]."""
    places_2YX = torch.stack(torch.meshgrid(torch.arange(shape[1]), torch.arange(shape[0]), indexing="xy"))
    return to_patches(places_2YX[None].float())[0].mT.contiguous()


def _grid(frames_BCYX: Tensor) -> Tensor:
    return frames_BCYX.unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH)).permute(0, 2, 4, 1, 3, 5)
