"""A clip begins from one real frame, and the renderer sees no other. It is compared with those that followed."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from world_model.renderer.video.footage import Cues, Footage, changed
from world_model.renderer.video.model import VideoRenderer

CLIP_FRAMES = 50
_LEAST_ERROR = 1e-2  # This keeps a perfect frame's PSNR finite.


@dataclass(frozen=True)
class ClipErrors:
    """These are mean squared errors by clip and frame. They are NaN where a clip's episode has ended."""

    whole_BT: Tensor
    changed_BT: Tensor  # over the pixels that differ from the real frame before
    changed_pixels_BT: Tensor

    def changed(self, dim: int | None = None) -> Tensor:
        """Returns the mean error of the changed pixels, of each clip if `dim` is 1."""
        return (self.changed_BT * self.changed_pixels_BT).nansum(dim) / self.changed_pixels_BT.nansum(dim).clamp(min=1)

    def figures(self, prefix: str = "") -> dict[str, float]:
        """Returns the PSNR of the mean error, so that good frames can't hide bad ones."""
        errors = {"psnr_db": self.whole_BT.nanmean(), "changed_psnr_db": self.changed()}
        return {prefix + name: float(psnr(error)) for name, error in errors.items()}

    def gains_over(self, rival: "ClipErrors") -> tuple[np.ndarray, np.ndarray]:
        """Returns each clip's gain in decibels: on whole frames, and on the changed pixels of those that have any."""
        whole_B = psnr(self.whole_BT.nanmean(1)) - psnr(rival.whole_BT.nanmean(1))
        changed_B = psnr(self.changed(1)) - psnr(rival.changed(1))
        return whole_B.numpy(), changed_B[self.changed_pixels_BT.nansum(1) > 0].numpy()


def psnr(error: Tensor) -> Tensor:
    return 10 * torch.log10(255**2 / error.clamp(min=_LEAST_ERROR))


def clip_starts(footage: Footage, frames: int = CLIP_FRAMES, most: int | None = None) -> Tensor:
    """Returns the first rows of clips that cover every step once, or `most` of them that are spread evenly."""
    timeline = footage.timeline
    starts_B = timeline.transitions[timeline.step[timeline.transitions] % frames == 0]
    return starts_B[torch.linspace(0, len(starts_B) - 1, most).long()] if most and most < len(starts_B) else starts_B


def play_clip(
    renderer: VideoRenderer, footage: Footage, start: int, frames: int, cues: Cues | None = None
) -> tuple[slice, Tensor]:
    """Returns the rows after `start`, and their generated frames. `cues` replaces the footage's own states."""
    first, rows = (
        slice(start, start + 1),
        slice(start + 1, start + 1 + min(frames, int(footage.timeline.remaining[start]))),
    )
    key_BSCQ = renderer.keyframe(footage.frames(first), footage.cues[first])
    return rows, renderer((cues or footage.cues)[rows], key_BSCQ)


def score(
    renderer: VideoRenderer, footage: Footage, starts_B: Tensor, frames: int = CLIP_FRAMES, cues: Cues | None = None
) -> tuple[ClipErrors, ClipErrors]:
    """Returns the renderer's errors, and those of always showing the real frame of one step before."""
    errors = torch.full((2, 3, len(starts_B), frames), torch.nan)
    for clip, start in enumerate(starts_B.tolist()):
        rows, drawn_TCYX = play_clip(renderer, footage, start, frames, cues)
        real_TCYX, before_TCYX = footage.bytes_BCYX[rows], footage.bytes_BCYX[start : rows.stop - 1]
        changed_TS = changed(real_TCYX, before_TCYX).flatten(1).float()
        count_T = changed_TS.sum(1)
        for side, guess_TCYX in enumerate((drawn_TCYX, before_TCYX)):
            error_TS = (real_TCYX.float() - guess_TCYX).square_().mean(1).flatten(1)
            fields = (error_TS.mean(1), (error_TS * changed_TS).sum(1) / count_T.clamp(min=1), count_T)
            errors[side, :, clip, : len(count_T)] = torch.stack(fields)
    return ClipErrors(*errors[0]), ClipErrors(*errors[1])
