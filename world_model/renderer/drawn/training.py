"""The renderer's two losses. The autoencoder trains first, and the flow then learns in its latent space."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.distributed as dist
from torch import Tensor, nn

from world_model.renderer.drawn.autoencoder import Autoencoder, centred
from world_model.renderer.drawn.clips import Clips
from world_model.renderer.drawn.flow import HISTORY, Flow, History, noised
from world_model.renderer.drawn.framing import Framing, Shots
from world_model.renderer.drawn.model import Renderer
from world_model.renderer.job import RendererJob
from world_model.training.resuming import Checkpointer
from world_model.training.trainer import TrainingResult, descend

_PATCHES_PER_FRAME = 32  # in the autoencoder's batches, for each frame in the flow's
_LATENT_NOISE = 0.15  # the decoder must forgive the flow's small errors
_MOST_HISTORY_NOISE = 0.8


def train_autoencoder(
    job: RendererJob,
    patches_BD: Tensor,
    device: torch.device,
    report: Callable[[int], None],
    keeper: Checkpointer | None = None,
) -> TrainingResult:
    """The result has the autoencoder's weights."""
    autoencoder = Renderer.from_checkpoint(job.checkpoint).autoencoder.to(device)

    def draw(step: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        count = math.ceil(job.settings.batch_size * _PATCHES_PER_FRAME / dist.get_world_size())
        chosen_BD = patches_BD[torch.randint(len(patches_BD), (count,), generator=generator)]
        noise_BL = _LATENT_NOISE * torch.randn(count, job.settings.latent, generator=generator)
        return chosen_BD.to(device), noise_BL.to(device)

    return descend(autoencoder, _Reconstruction(autoencoder), draw, job.descent(), device, report, keeper)


def train_flow(
    job: RendererJob,
    clips: Clips,
    latents_BTSL: Tensor,
    device: torch.device,
    report: Callable[[int], None],
    keeper: Checkpointer | None = None,
) -> TrainingResult:
    """The result has the flow's weights."""
    renderer = Renderer.from_checkpoint(job.checkpoint)
    flow, framing = renderer.flow.to(device), Framing(renderer.spec, renderer.camera)
    # A clip's first frames are only history, unless there is truly nothing before them.
    usable_BT = (torch.arange(clips.rows_BT.shape[1]) >= HISTORY) | (clips.timeline.step[clips.rows_BT[:, :1]] == 0)
    usable = torch.nonzero(usable_BT & clips.new_BT)

    def draw(step: int, generator: torch.Generator) -> _Examples:
        count = math.ceil(job.settings.batch_size / dist.get_world_size())
        clip_B, frame_B = usable[torch.randint(len(usable), (count,), generator=generator)].T
        chosen, earlier_BH = clips[clip_B], frame_B[:, None] - torch.arange(1, HISTORY + 1)
        shots, target_BSL = chosen.shots(frame_B), latents_BTSL[clip_B, frame_B].float()
        noise_BH = _MOST_HISTORY_NOISE * torch.rand(count, HISTORY, generator=generator)
        history = History(
            noised(latents_BTSL[clip_B[:, None], earlier_BH.clamp(min=0)].float(), noise_BH, generator),
            torch.stack([framing.centre(chosen.shots(earlier_B)) for earlier_B in earlier_BH.clamp(min=0).T], 1),
            (earlier_BH >= 0) & (torch.rand(count, 1, generator=generator) >= job.settings.history_dropout),
            noise_BH,
        )
        # Most of the work of sampling is done at the start of the path.
        time_B = (1.5 * torch.rand(count, generator=generator) - 0.5).relu().square()
        weights_BS = framing.weights(shots, job.settings.entity_weight)
        tensors = (target_BSL, noised(target_BSL, 1 - time_B, generator), time_B, weights_BS)
        target_BSL, noisy_BSL, time_B, weights_BS = (tensor.to(device) for tensor in tensors)
        return _Examples(shots.to(device), history.to(device), target_BSL, noisy_BSL, time_B, weights_BS)

    return descend(
        flow, _FlowMatching(flow), draw, replace(job.descent(), seed=job.seed + 1000), device, report, keeper
    )


class _Reconstruction(nn.Module):
    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        patches_BD, noise_BL = batch
        decoded_BD = self.autoencoder.decoder(self.autoencoder.encode(patches_BD) + noise_BL)
        return nn.functional.mse_loss(decoded_BD, centred(patches_BD))


@dataclass(frozen=True)
class _Examples:
    shots: Shots
    history: History
    target_BSL: Tensor
    noisy_BSL: Tensor
    time_B: Tensor
    weights_BS: Tensor


class _FlowMatching(nn.Module):
    """The squared error of the path's end, which is that of its velocity times the squared time left."""

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, batch: _Examples) -> Tensor:
        end_BSL = self.flow(self.flow.condition(batch.shots, batch.history), batch.noisy_BSL, batch.time_B)
        return ((end_BSL - batch.target_BSL).square().mean(-1) * batch.weights_BS).sum() / batch.weights_BS.sum()
