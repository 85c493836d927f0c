"""The video renderer draws a running world frame by frame, or a stretch of an episode at once."""

import numpy as np
import torch
from torch import Tensor

from world_model.data.episode import Episode
from world_model.data.state import State
from world_model.data.timeline import Timeline
from world_model.renderer.video.footage import Cues, as_pictures, frames_of
from world_model.renderer.video.model import VideoRenderer

_CHUNK = 16  # frames at a time


class LiveClip:
    """It follows one learned world, and borrows a keyframe for each episode. Steps may be skipped or shown twice."""

    def __init__(self, renderer: VideoRenderer) -> None:
        self._renderer, self._step = renderer, 0
        self._key_BSCQ: Tensor | None = None

    def show(self, state: State) -> np.ndarray:
        """Returns [rows, columns, 3] bytes for a batch of one."""
        cues, step = Cues.of_state(state), int(state.step_B)
        if self._key_BSCQ is None or step < max(self._step, 1):
            self._key_BSCQ = self._renderer.borrowed_keyframe(cues)
        self._step = step
        return as_pictures(self._renderer(cues, self._key_BSCQ))[0]


def real_and_predicted(
    renderer: VideoRenderer, real: Episode, predicted: Episode, first: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns both episodes' frames from the state `first`, each as [at most steps + 1, rows, columns, 3] bytes.

    The keyframe is the real frame of that state. If the real episode has no frames, both sides are generated.
    """
    end = min(first + steps, len(real)) + 1
    real_cues, predicted_cues = (Cues.of(Timeline(renderer.spec, [side])) for side in (real, predicted))

    def generated(cues: Cues, key_BSCQ: Tensor) -> np.ndarray:
        chunks = torch.arange(first, end).split(_CHUNK)
        return as_pictures(torch.cat([renderer(cues[rows_B], key_BSCQ) for rows_B in chunks]))

    if not real.frames:
        key_BSCQ = renderer.borrowed_keyframe(real_cues[:1])
        return generated(real_cues, key_BSCQ), generated(predicted_cues, key_BSCQ)
    recorded_BCYX = frames_of(real, renderer.shape, end)[first:]
    key_BSCQ = renderer.keyframe(recorded_BCYX[:1] / 255, real_cues[first : first + 1])
    return as_pictures(recorded_BCYX), generated(predicted_cues, key_BSCQ)
