"""This module finds the renderer's worst frames, which its next version trains on again."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from infra.registry.tables import Document
from prowl.execution.context import HasReference
from prowl.training.renderer import scoring
from prowl.training.renderer.fitting import CLIP_FRAMES
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.model import Renderer

KEPT = 24
_SEARCHED = 1 / 8  # of `renderer.frames`
_GAP = 4  # pixels


def mine(
    runtime: HasReference, cycle: int, draft: StagedWrites, renderer: Renderer, episodes: Sequence[Episode]
) -> list[Document]:
    """Returns the worst frames, worst first, with at most one from a clip. Each has a picture from `beside`."""
    generator, timeline = (
        torch.Generator().manual_seed(runtime.seed(cycle, "worst frames")),
        Timeline(runtime.spec, episodes),
    )
    count = max(KEPT, int(_SEARCHED * runtime.config.renderer.frames / CLIP_FRAMES))
    clips = Clips.random(timeline, count, CLIP_FRAMES, generator)
    errors, _ = scoring.score(renderer, runtime.reference, clips, runtime.progress)
    clips = clips[errors.whole_BT.nan_to_num().amax(1).argsort(descending=True, stable=True)[:KEPT]]

    # Generated again, because the search keeps no pixels.
    _, *sides = zip(*scoring.frames(renderer, runtime.reference, clips), strict=True)
    drawn, generated = (torch.stack(side, 1) for side in sides)
    error_B, frame_B = (drawn.float() - generated).square().flatten(2).mean(-1).mul(clips.new_BT).max(1)
    found = []
    for clip in error_B.argsort(descending=True, stable=True).tolist():
        row, slot = clips.rows_BT[clip, frame_B[clip]], int(clips.viewer_B[clip])
        episode, step = episodes[int(timeline.episode[row])].id, int(timeline.step[row])
        picture = beside(drawn[clip, frame_B[clip]].numpy(), generated[clip, frame_B[clip]].numpy())
        found.append(
            {
                "episode": episode,
                "step": step,
                "clip_start": int(timeline.step[clips.rows_BT[clip, 0]]),
                "slot": slot,
                "viewer": runtime.spec.entities[slot].name,
                "psnr_db": float(scoring.psnr(error_B[clip])),
                "picture": draft.put(picture, f"a worst frame of the renderer, in episode {episode} at step {step}"),
            }
        )
    return found


def beside(drawn: np.ndarray, generated: np.ndarray) -> bytes:
    """Returns a PNG with the drawn frame on the left, and the generated one on the right."""
    data, gap = io.BytesIO(), np.full((len(drawn), _GAP, 3), 255, np.uint8)
    Image.fromarray(np.concatenate([drawn, gap, generated], 1)).save(data, "PNG")
    return data.getvalue()
