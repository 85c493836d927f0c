"""A version of the renderer, and its checkpoint."""

from dataclasses import asdict, dataclass

import torch
from pydantic import TypeAdapter
from torch import nn

from world_model import formats
from world_model.data.declarations import Camera
from world_model.data.spec import WorldSpec
from world_model.renderer.drawn.autoencoder import Autoencoder
from world_model.renderer.drawn.flow import Flow
from world_model.renderer.drawn.framing import Framing
from world_model.simulation.checkpoint import Checkpoint, pack, unpack


@dataclass(frozen=True)
class RendererSize:
    width: int
    latent: int
    sampling_steps: int


class Renderer(nn.Module):
    def __init__(self, spec: WorldSpec, camera: Camera, size: RendererSize, seed: int = 0) -> None:
        super().__init__()
        self.spec, self.camera, self.size = spec, camera, size
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.autoencoder = Autoencoder(camera, size.latent, 2 * size.width)
            self.flow = Flow(spec, camera, size.latent, size.width)

    @property
    def framing(self) -> Framing:
        return self.flow.scene.framing

    def to_checkpoint(self) -> Checkpoint:
        manifest = {
            "format": formats.current("renderer"),
            "spec": self.spec.to_json(),
            "camera": asdict(self.camera),
            "size": asdict(self.size),
        }
        return Checkpoint(manifest, {"weights": pack(self.state_dict())})

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint) -> "Renderer":
        manifest = checkpoint.manifest
        formats.require_readable("renderer", manifest["format"])
        camera = TypeAdapter(Camera).validate_python(manifest["camera"])
        renderer = Renderer(WorldSpec.from_json(manifest["spec"]), camera, RendererSize(**manifest["size"]))
        renderer.load_state_dict(unpack(checkpoint.files["weights"]))
        return renderer
