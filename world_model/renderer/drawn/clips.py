"""Short runs of one participant's frames, kept as places in real episodes. The pixels are drawn when needed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from world_model.data.state import ALIVE
from world_model.data.timeline import Timeline
from world_model.renderer.drawn.framing import Shots


@dataclass(frozen=True)
class Clips:
    timeline: Timeline
    rows_BT: Tensor
    viewer_B: Tensor

    def __len__(self) -> int:
        return len(self.viewer_B)

    def __getitem__(self, which: Tensor | slice) -> "Clips":
        return Clips(self.timeline, self.rows_BT[which], self.viewer_B[which])

    @property
    def new_BT(self) -> Tensor:
        """The frames that aren't repeats of the last. Only they are learned and scored."""
        return self.rows_BT.diff(prepend=self.rows_BT[:, :1] - 1) > 0

    def shots(self, frame_B: Tensor | int) -> Shots:
        """One frame of each clip."""
        timeline, rows_B = self.timeline, self.rows_BT[torch.arange(len(self)), frame_B]
        before_B = rows_B - (timeline.step[rows_B] > 0).long()
        return Shots(
            timeline.values[rows_B],
            timeline.status[rows_B] == ALIVE,
            timeline.values[before_B],
            timeline.status[before_B] == ALIVE,
            timeline.tiles[timeline.episode[rows_B]],
            self.viewer_B,
        )

    @staticmethod
    def starting(timeline: Timeline, rows_B: Tensor, viewer_B: Tensor, frames: int) -> "Clips":
        """Each viewer must be alive at its row. Where the episode or its life ends, the last frame repeats."""
        rows_BT = rows_B[:, None] + torch.minimum(torch.arange(frames), timeline.remaining[rows_B][:, None])
        alive_BT = timeline.status[rows_BT, viewer_B[:, None]] == ALIVE
        return Clips(timeline, (rows_BT * alive_BT).cummax(1).values, viewer_B)

    @staticmethod
    def random(timeline: Timeline, count: int, frames: int, generator: torch.Generator) -> "Clips":
        """In the order of their episodes."""
        seats = torch.nonzero(timeline.status[timeline.transitions, : timeline.actions.shape[1]] == ALIVE)
        chosen = seats[torch.randint(len(seats), (count,), generator=generator).sort().values]
        return Clips.starting(timeline, timeline.transitions[chosen[:, 0]], chosen[:, 1], frames)
