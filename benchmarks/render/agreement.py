"""This checks that two participants are shown an entity in the same place. It reads only the generated pixels.

An entity's look is the pixels that change when the reference draws the state without it. That look is searched
for in the generated frame, and is found where it fits at least twice as well as the bare ground does.
"""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from prowl.stages.runtime import Runtime
from prowl.training.renderer import scoring
from prowl.worlds.playing.drawn_frames import draw_shots
from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.framing import Shots
from world_model.renderer.drawn.model import Renderer

_MOMENTS, _WARM_UP, _VIEWERS = 24, 6, 20
_CHANGE, _LEAST_PIXELS = 16, 4  # of a byte; and what is smaller than that is covered by something else


def measure(runtime: Runtime, renderer: Renderer, timeline: Timeline) -> dict[str, float]:
    """A pair agrees if both frames have the entity, within a pixel of one place in the world."""
    generator, pairs, agreed = torch.Generator().manual_seed(0), 0, 0
    rows = timeline.transitions[torch.randint(len(timeline.transitions), (_MOMENTS,), generator=generator)]
    for index, row in enumerate(rows):
        runtime.progress("Moments compared between views", index, _MOMENTS)
        viewer_B = torch.nonzero(timeline.status[row, : len(runtime.spec.participants)] == ALIVE)[:_VIEWERS, 0]
        clips = Clips.starting(timeline, row.expand_as(viewer_B), viewer_B, _WARM_UP)
        *_, (shots, drawn, generated) = scoring.frames(renderer, runtime.reference, clips)
        places = defaultdict(list)
        for view, slot in torch.nonzero(renderer.framing(shots).in_view_BN & shots.alive_BN).tolist():
            if slot != shots.viewer_B[view]:
                bare = draw_shots(runtime.reference, _without(shots, view, slot))[0].numpy()
                if (np.abs(drawn[view].numpy().astype(int) - bare).max(-1) > _CHANGE).sum() >= _LEAST_PIXELS:
                    places[slot].append(
                        locate(drawn[view].numpy(), bare, generated[view].numpy(), renderer.camera.pixels // 2)
                    )
        for first, second in (pair for place in places.values() for pair in itertools.combinations(place, 2)):
            pairs += 1
            agreed += bool(first is not None and second is not None and np.abs(first - second).max() <= 1)
    return {"agreement": agreed / max(1, pairs), "agreement_pairs": pairs}


def locate(drawn: np.ndarray, bare: np.ndarray, generated: np.ndarray, reach: int) -> np.ndarray | None:
    """Returns how many pixels from its true place `generated` has the entity, or None if it isn't within reach."""
    rows, columns = np.nonzero(np.abs(drawn.astype(int) - bare).max(-1) > _CHANGE)
    look = drawn[rows, columns].astype(np.float32)
    padded = np.pad(generated, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    shifts = np.array(list(itertools.product(range(2 * reach + 1), repeat=2)))
    misfits = np.square(padded[rows + shifts[:, :1], columns + shifts[:, 1:]] - look).mean((1, 2))
    return (
        shifts[misfits.argmin()] - reach if 4 * misfits.min() <= np.square(bare[rows, columns] - look).mean() else None
    )


def _without(shots: Shots, view: int, slot: int) -> Shots:
    one = Shots(**{name: value[view : view + 1] for name, value in vars(shots).items()})
    gone = torch.tensor([slot])
    return replace(
        one, alive_BN=one.alive_BN.index_fill(1, gone, False), was_alive_BN=one.was_alive_BN.index_fill(1, gone, False)
    )
