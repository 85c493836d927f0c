"""Recorded frames, laid end to end beside the states that they show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from world_model.data.episode import Episode
from world_model.data.frames import unpack_frames
from world_model.data.spec import WorldSpec
from world_model.data.state import ALIVE, TERMINATED, TRUNCATED, State
from world_model.data.timeline import Timeline

CHANGED = 8  # A pixel has changed if one of its colours has moved by more than this, out of 255.


@dataclass(frozen=True)
class Cues:
    """These are states to draw, each with the joint action that led to it."""

    values_BNF: Tensor
    status_BN: Tensor
    actions_BPA: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Cues":
        return Cues(self.values_BNF[rows], self.status_BN[rows], self.actions_BPA[rows])

    def to(self, device: torch.device) -> "Cues":
        return Cues(self.values_BNF.to(device), self.status_BN.to(device), self.actions_BPA.to(device))

    @property
    def shown_BN(self) -> Tensor:
        """An agent that has ended keeps its last values, and may still be in the picture."""
        return (self.status_BN == ALIVE) | (self.status_BN == TERMINATED) | (self.status_BN == TRUNCATED)

    @staticmethod
    def of(timeline: Timeline) -> "Cues":
        """Returns a cue for each row. An episode's first gets the zeros that pad the end of the one before."""
        return Cues(timeline.values, timeline.status, timeline.actions.roll(1, 0))

    @staticmethod
    def of_state(state: State) -> "Cues":
        """A state that keeps no past has zeros for its action."""
        return Cues(state.values_BNF, state.status_BN, state.past_actions_BHPA[:, :1].sum(1))


class Footage:
    """Each row is one state of one episode, with its real frame. Every episode must have frames."""

    def __init__(self, spec: WorldSpec, episodes: Sequence[Episode], shape: tuple[int, int]) -> None:
        self.timeline = Timeline(spec, episodes)
        self.cues = Cues.of(self.timeline)
        self.bytes_BCYX = torch.empty(len(self.timeline.step), 3, *shape, dtype=torch.uint8)
        for first, episode in zip(self.timeline.firsts.tolist(), episodes, strict=True):
            self.bytes_BCYX[first : first + len(episode) + 1] = frames_of(episode, shape, len(episode) + 1)

    def frames(self, rows_B: Tensor | slice) -> Tensor:
        return self.bytes_BCYX[rows_B] / 255


def frames_of(episode: Episode, shape: tuple[int, int], count: int) -> Tensor:
    """Returns an episode's first frames as bytes. Those that were recorded at another size are scaled."""
    bytes_BCYX = torch.from_numpy(unpack_frames(episode.frames, count)).permute(0, 3, 1, 2)
    if bytes_BCYX.shape[2:] == shape:
        return bytes_BCYX
    return torch.nn.functional.interpolate(bytes_BCYX, shape, mode="bilinear", antialias=True)


def changed(now: Tensor, before: Tensor, colour_axis: int = 1) -> Tensor:
    """Takes bytes, and marks the pixels that have changed. The colours' axis is kept, with a length of 1."""
    return (now.maximum(before) - now.minimum(before)).amax(colour_axis, keepdim=True) > CHANGED


def as_pictures(bytes_BCYX: Tensor) -> np.ndarray:
    """Returns [B, rows, columns, 3]."""
    return bytes_BCYX.permute(0, 2, 3, 1).contiguous().numpy()
