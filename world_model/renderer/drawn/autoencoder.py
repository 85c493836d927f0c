"""The latent space: a short vector for each patch."""

from torch import Tensor, nn

from world_model.data.declarations import Camera


class Autoencoder(nn.Module):
    def __init__(self, camera: Camera, latent: int, width: int) -> None:
        super().__init__()
        pixels = 3 * camera.pixels**2
        self.encoder = nn.Sequential(nn.Linear(pixels, width), nn.SiLU(), nn.Linear(width, latent))
        self.decoder = nn.Sequential(nn.Linear(latent, width), nn.SiLU(), nn.Linear(width, pixels))

    def encode(self, patches: Tensor) -> Tensor:
        """From bytes, to latents with the scale of the flow's noise."""
        latents = self.encoder(centred(patches))
        return nn.functional.rms_norm(latents, latents.shape[-1:])

    def decode(self, latents: Tensor) -> Tensor:
        """To bytes."""
        return (self.decoder(latents) * 64 + 96).round_().clamp_(0, 255).byte()


def centred(patches: Tensor) -> Tensor:
    return (patches.float() - 96) / 64
