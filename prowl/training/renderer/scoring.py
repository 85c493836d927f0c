"""This module compares generated frames with drawn ones. A clip begins with no history, and continues from itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from prowl.errors import ProwlError
from prowl.progress import Progress
from prowl.worlds.playing.drawn_frames import draw_shots, require_camera
from prowl.worlds.reference.reference import Reference
from world_model.envs.streams import Streams
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.framing import Shots, to_patches
from world_model.renderer.drawn.model import Renderer

_CHUNK = 32  # clips at a time
_LEAST_ERROR = 1e-2  # keeps a perfect frame's PSNR finite


@dataclass(frozen=True)
class Errors:
    """These are mean squared errors of pixel values, by clip and frame. They are NaN where a clip has ended."""

    whole_BT: Tensor
    entity_BT: Tensor  # over the patches with an entity
    entity_patches_BT: Tensor

    def figures(self, prefix: str = "") -> dict[str, float]:
        """Returns the PSNR of the mean error, so that good frames can't hide bad ones."""
        entity = (self.entity_BT * self.entity_patches_BT).nansum() / self.entity_patches_BT.nansum().clamp(min=1)
        whole = self.whole_BT.nanmean()
        return {f"{prefix}psnr_db": float(psnr(whole)), f"{prefix}entity_psnr_db": float(psnr(entity))}


def psnr(error: Tensor) -> Tensor:
    return 10 * torch.log10(255**2 / error.clamp(min=_LEAST_ERROR))


def frames(renderer: Renderer, reference: Reference, clips: Clips) -> Iterator[tuple[Shots, Tensor, Tensor]]:
    """Yields the shots, the drawn frames and the generated frames, for each step of the clips in turn."""
    if renderer.camera != require_camera(reference):
        raise ProwlError(f"This renderer was trained for another camera than world {reference.name!r} now has.")
    streams = Streams(renderer)
    for index in range(clips.rows_BT.shape[1]):
        shots = clips.shots(index)
        yield shots, draw_shots(reference, shots), streams.next(shots, range(len(clips)))


def score(
    renderer: Renderer, reference: Reference, clips: Clips, progress: Progress | None = None
) -> tuple[Errors, Errors]:
    """Returns the renderer's errors, and those of repeating the last drawn frame.

    The latter skip a clip's first frame.
    """
    own, repeated, length = [], [], clips.rows_BT.shape[1]
    for start in range(0, len(clips), _CHUNK):
        chunk, rows, last = clips[start : start + _CHUNK], [], None
        for index, (shots, drawn, generated) in enumerate(frames(renderer, reference, chunk)):
            if progress:
                progress("Renderer: frames scored", start * length + index * len(chunk), len(clips) * length)
            guesses = (generated, drawn if last is None else last)
            rows.append(torch.stack([_errors(renderer, shots, drawn, guess) for guess in guesses]))
            last = drawn
        both = torch.stack(rows, -1).where(chunk.new_BT, torch.nan)
        own.append(both[0])
        repeated.append(both[1, ..., 1:])
    return Errors(*torch.cat(own, 1)), Errors(*torch.cat(repeated, 1))


def _errors(renderer: Renderer, shots: Shots, drawn: Tensor, guess: Tensor) -> Tensor:
    """Returns the three fields of `Errors`, with the shape [3, B]."""
    error_BS = to_patches(drawn.float() - guess, renderer.camera).square().mean(-1)
    entity_BS = renderer.framing.entity_patches(shots).float()
    count_B = entity_BS.sum(-1)
    return torch.stack([error_BS.mean(-1), (error_BS * entity_BS).sum(-1) / count_B.clamp(min=1), count_B])
