"""A learned world as device-free data: a JSON manifest and safetensors files."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from world_model import families, formats
from world_model.data.spec import WorldSpec
from world_model.data.state import State
from world_model.networks.infos import InfoModel
from world_model.networks.model import SimulationModel
from world_model.settings import ModelSize
from world_model.simulation.coverage import Coverage
from world_model.simulation.upgrades import upgraded

# A checkpoint's file with what only further training needs: the optimizer's state, and a shared critic.
TRAINING = "training"


def pack(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    )


unpack = safetensors.torch.load


@dataclass(frozen=True)
class Checkpoint:
    """What the registry stores for a version of any model. `files` always has "weights"."""

    manifest: dict[str, Any]
    files: dict[str, bytes]

    def only_weights(self) -> "Checkpoint":
        """Leaves out what only further training needs, which is several times larger."""
        return Checkpoint(self.manifest, {"weights": self.files["weights"]})


@dataclass(frozen=True)
class LearnedWorld:
    """A simulation model with its bank of real start states, of which some are resets."""

    model: SimulationModel
    starts: State
    training_state: bytes | None = None  # the optimizer's, where the next fine-tuning goes on from it
    infos: InfoModel | None = None
    coverage: Coverage | None = None

    @property
    def resets(self) -> State:
        return self.starts[self.starts.step_B == 0]

    def to_checkpoint(self) -> Checkpoint:
        manifest = {
            "format": formats.current("world_model"),
            "spec": self.model.spec.to_json(),
            "size": {name: value for name, value in asdict(self.model.size).items() if value is not None},
        }
        files = {"weights": pack(self.model.state_dict()), "starts": pack(self.starts.tensors())}
        files |= {TRAINING: self.training_state} if self.training_state else {}
        if self.infos:
            manifest["infos"] = {"names": self.infos.names, "flags": self.infos.flags}
            files["infos"] = pack(self.infos.state_dict())
        if self.coverage:
            files["coverage"] = pack(self.coverage.state_dict())
        return Checkpoint(manifest, files)

    @staticmethod
    def from_checkpoint(checkpoint: Checkpoint, device: torch.device | str = "cpu") -> "LearnedWorld":
        manifest = checkpoint.manifest
        formats.require_readable("world_model", manifest["format"])
        model = load_model(
            WorldSpec.from_json(manifest["spec"]), ModelSize(**manifest["size"]), checkpoint.files["weights"]
        )
        starts = State(**unpack(checkpoint.files["starts"])).to(device)
        infos = None
        if "infos" in manifest:
            with torch.random.fork_rng(devices=[]):
                infos = InfoModel(model.spec, **manifest["infos"]).to(device)
            infos.load_state_dict(unpack(checkpoint.files["infos"]))
        # Before format 3 the network had fewer weights, so its optimizer's state no longer fits.
        optimizer = checkpoint.files.get(TRAINING) if manifest["format"] >= 3 else None
        coverage = None
        if "coverage" in checkpoint.files:
            coverage = Coverage(model.spec).to(device)
            coverage.load_state_dict(unpack(checkpoint.files["coverage"]))
        return LearnedWorld(model.to(device), starts, optimizer, infos, coverage)


def spec_for(spec: WorldSpec, size: ModelSize) -> WorldSpec:
    """Returns the spec that a model of this size has. Its states must carry as much of the past as it remembers."""
    return replace(spec, history=size.memory) if size.memory else spec


def new_model(spec: WorldSpec, size: ModelSize, seed: int) -> SimulationModel:
    spec = spec_for(spec, size)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return families.named(size.architecture).network(spec, size)


def load_model(spec: WorldSpec, size: ModelSize, weights: bytes) -> SimulationModel:
    model = new_model(spec, size, seed=0)
    model.load_state_dict(upgraded(unpack(weights), model))
    return model
