"""The reference draws its own frames. Drawing takes no real step, and nothing drawn is stored."""

import numpy as np
import torch
from torch import Tensor

from prowl.errors import ProwlError
from prowl.worlds.reference.reference import Reference
from world_model.data.declarations import Camera
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.framing import Shots


def require_camera(reference: Reference) -> Camera:
    if reference.camera is None:
        raise ProwlError(
            f"World {reference.name!r} gives no frames, so there is nothing for a renderer to learn. "
            "Set renderer.enabled=true to record those of its render(), or give its adapter `camera` and `draw`."
        )
    return reference.camera


def draw_shots(reference: Reference, shots: Shots) -> Tensor:
    """Returns the reference's pictures of the shots, as [B, rows, columns, 3]."""
    parts = (shots.before_BNF, shots.was_alive_BN, shots.values_BNF, shots.alive_BN, shots.tiles_BXY, shots.viewer_B)
    frames = [
        reference.draw((before, was_alive), (values, alive), tiles, int(viewer))
        for before, was_alive, values, alive, tiles, viewer in zip(*(part.numpy() for part in parts), strict=True)
    ]
    return torch.from_numpy(np.stack(frames))


def every_frame(clips: Clips) -> Shots:
    """Returns the shots of every frame, one clip after another."""
    count, frames = clips.rows_BT.shape
    return clips[torch.arange(count).repeat_interleave(frames)].shots(torch.arange(frames).repeat(count))
