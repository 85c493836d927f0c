"""The flow-matching model: carries noise to a frame's latents along straight paths.

It predicts where the path ends, and the velocity follows from that. A few steps are then enough.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from world_model.data.declarations import Camera
from world_model.data.spec import WorldSpec
from world_model.renderer.drawn.framing import Shots
from world_model.renderer.drawn.scene import SceneEncoder

HISTORY = 2  # frames
_BLOCKS = 3


@dataclass(frozen=True)
class History:
    """A participant's last frames, most recent first."""

    latents_BHSL: Tensor
    centre_BHD: Tensor
    known_BH: Tensor
    noise_BH: Tensor  # the share of each that is noise

    def to(self, device: torch.device) -> "History":
        return History(**{name: value.to(device) for name, value in vars(self).items()})


def noised(latents: Tensor, share: Tensor, generator: torch.Generator) -> Tensor:
    """`share` has one number for each frame."""
    return latents.lerp(torch.randn(latents.shape, generator=generator), share[..., None, None])


class Flow(nn.Module):
    def __init__(self, spec: WorldSpec, camera: Camera, latent: int, width: int) -> None:
        super().__init__()
        self.side, self.latent = camera.side, latent
        self.scene = SceneEncoder(spec, camera, width)
        self.past = nn.Linear(HISTORY * (latent + 2), width, bias=False)
        self.present = nn.Linear(latent + 1, width, bias=False)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 3 * width // 2), nn.SiLU(), nn.Linear(3 * width // 2, width))
            for _ in range(_BLOCKS)
        )
        self.spread = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.output = nn.Linear(width, latent)
        for zeroed in (self.past.weight, self.spread.weight, self.output.weight):
            nn.init.zeros_(zeroed)

    def condition(self, shots: Shots, history: History) -> Tensor:
        """[B, S, D]: all that doesn't change along the path."""
        framing = self.scene.framing
        latents_BHSL, covered_BHS = framing.aligned(history.latents_BHSL, history.centre_BHD, framing.centre(shots))
        known_BHS1 = (covered_BHS & history.known_BH[..., None])[..., None].float()
        past_BHSD = torch.cat([latents_BHSL, known_BHS1, known_BHS1 * history.noise_BH[..., None, None]], -1)
        return self.scene(shots) + self.past((past_BHSD * known_BHS1).transpose(1, 2).flatten(2))

    def forward(self, condition_BSD: Tensor, noisy_BSL: Tensor, time_B: Tensor) -> Tensor:
        """The end of the path. At time 0 `noisy_BSL` is pure noise and says nothing, so it counts by the time."""
        time_BS1 = time_B[:, None, None].expand(-1, noisy_BSL.shape[1], 1)
        hidden_BSD = condition_BSD + self.present(torch.cat([noisy_BSL * time_BS1, time_BS1], -1))
        for index, block in enumerate(self.blocks):
            hidden_BSD = hidden_BSD + block(hidden_BSD)
            if not index:
                image_BDXY = hidden_BSD.unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
                hidden_BSD = hidden_BSD + self.spread(image_BDXY).permute(0, 2, 3, 1).flatten(1, 2)
        return self.output(hidden_BSD)

    def sample(self, shots: Shots, history: History, steps: int, generator: torch.Generator) -> Tensor:
        """[B, S, L], by Euler's method."""
        condition_BSD = self.condition(shots, history)
        latents_BSL = torch.randn(*condition_BSD.shape[:2], self.latent, generator=generator)
        for step in range(steps):
            end_BSL = self(condition_BSD, latents_BSL, torch.full((len(latents_BSL),), step / steps))
            latents_BSL = latents_BSL.lerp(end_BSL, 1 / (steps - step))
        return latents_BSL
