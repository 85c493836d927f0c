"""The video renderer learns to draw a few patches of a frame, given an earlier frame of the same episode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from world_model.data.episode import Episode
from world_model.renderer.job import RendererJob
from world_model.renderer.video.footage import Cues, Footage, changed
from world_model.renderer.video.model import VideoRenderer
from world_model.renderer.video.patches import some_patches, to_patches
from world_model.training.resuming import Checkpointer
from world_model.training.trainer import TrainingResult, descend

_FRAMES_FOR_ONE, _PATCHES = 2, 12  # Each frame of `renderer.batch_size` stands for so many, with so many patches each.
_LONGEST_GAP = 64  # steps from a keyframe, unless it is the episode's first
_FIRST_SHARE, _HARD_SHARE = 0.3, 0.02  # of keyframes that are an episode's first, and of frames that were the worst
_EVEN_SHARE = 0.35  # of the patches, which are chosen evenly. The others go where something moves.


def train_video(
    job: RendererJob,
    episodes: Sequence[Episode],
    hard: Sequence[tuple[int, int]],
    device: torch.device,
    report: Callable[[int], None],
    keeper: Checkpointer | None = None,
) -> TrainingResult:
    """`hard` lists the frames that are drawn more often, each as an episode's index and a step."""
    renderer = VideoRenderer.from_checkpoint(job.checkpoint).to(device)
    sampler = Sampler(Footage(renderer.spec, episodes, renderer.shape), hard, job.settings.entity_weight)

    def draw(step: int, generator: torch.Generator) -> Examples:
        count = math.ceil(_FRAMES_FOR_ONE * job.settings.batch_size / dist.get_world_size())
        return sampler.draw(count, generator).to(device)

    return descend(renderer, PatchLoss(renderer), draw, job.descent(), device, report, keeper)


@dataclass(frozen=True)
class Examples:
    cues: Cues
    key_cues: Cues
    patches_BS: Tensor
    key_BSCQ: Tensor
    real_BSCQ: Tensor
    weights_BS1Q: Tensor

    def to(self, device: torch.device) -> "Examples":
        return Examples(**{name: value.to(device) for name, value in vars(self).items()})


class Sampler:
    """It favours the patches in which something moves, and weighs them so that this doesn't bias the loss."""

    def __init__(self, footage: Footage, hard: Sequence[tuple[int, int]], weight: float) -> None:
        """`weight` is the extra weight of the pixels that change."""
        self._footage, self._weight, timeline = footage, weight, footage.timeline
        self._hard_B = torch.tensor([int(timeline.firsts[index]) + step for index, step in hard])
        moving = []
        for rows_B in torch.arange(len(timeline.step)).split(64):
            others_B = rows_B + torch.where(timeline.step[rows_B] > 0, -1, 1)
            changed_B1YX = changed(footage.bytes_BCYX[rows_B], footage.bytes_BCYX[others_B])
            moving.append(to_patches(changed_B1YX).sum((2, 3), dtype=torch.uint8))
        self._moving_BS = torch.cat(moving)

    def draw(self, count: int, generator: torch.Generator) -> Examples:
        footage, timeline = self._footage, self._footage.timeline
        rows_B = timeline.transitions[torch.randint(len(timeline.transitions), (count,), generator=generator)] + 1
        hard_B, first_B, gap_B = torch.rand(3, count, generator=generator)
        if len(self._hard_B):
            again_B = self._hard_B[torch.randint(len(self._hard_B), (count,), generator=generator)]
            rows_B = torch.where(hard_B < _HARD_SHARE, again_B, rows_B)
        step_B = timeline.step[rows_B]
        keys_B = rows_B - torch.where(
            first_B < _FIRST_SHARE, step_B, 1 + (gap_B * step_B.clamp(max=_LONGEST_GAP)).long()
        )

        moving_BS = self._moving_BS[rows_B].sqrt() + self._moving_BS[keys_B].sqrt() / 3 + 1e-3
        chances_BS = _EVEN_SHARE + (1 - _EVEN_SHARE) * moving_BS / moving_BS.mean(1, keepdim=True)
        patches_BS = torch.multinomial(chances_BS, _PATCHES, replacement=True, generator=generator)
        key, before, real = (
            some_patches(footage.bytes_BCYX, rows, patches_BS) for rows in (keys_B, rows_B - 1, rows_B)
        )
        weights_BS1Q = (1 + self._weight * changed(real, before, 2)) / chances_BS.gather(1, patches_BS)[..., None, None]
        return Examples(footage.cues[rows_B], footage.cues[keys_B], patches_BS, key / 255, real / 255, weights_BS1Q)


class PatchLoss(nn.Module):
    """This is the root of the weighted mean squared error, whose gradient doesn't fade as the frames get better."""

    def __init__(self, renderer: VideoRenderer) -> None:
        super().__init__()
        self.renderer = renderer

    def forward(self, batch: Examples) -> Tensor:
        key_BSCQ = self.renderer.marked(batch.key_BSCQ, self.renderer.facts(batch.key_cues), batch.patches_BS)
        drawn_BSCQ = self.renderer.draw_patches(batch.cues, key_BSCQ, batch.patches_BS)
        return (((drawn_BSCQ - batch.real_BSCQ).square() * batch.weights_BS1Q).mean() + 1e-8).sqrt()
