"""The adversary is a second team. It is paid for the task, and for what the model doesn't know.

It learns as the agents do, and goes on from cycle to cycle, so that its critic can lead it to doubts that are far away.
"""

from dataclasses import dataclass

import torch

from agents.team import Team
from world_model.simulation.checkpoint import Checkpoint
from world_model.training.resuming import freeze, thaw


@dataclass(frozen=True)
class Adversary:
    team: Team
    ensemble: bytes  # the weights of the ensemble whose disagreement it was paid

    @staticmethod
    def of(agents: Team) -> "Adversary | None":
        """Returns the adversary that was trained beside these agents, if one was."""
        if not agents.adversary:
            return None
        stored = thaw(agents.adversary)
        files = {name: tensor.numpy().tobytes() for name, tensor in stored["files"].items()}
        return Adversary(Team.from_checkpoint(Checkpoint(stored["manifest"], files)), files["ensemble"])

    def to_bytes(self) -> bytes:
        checkpoint = self.team.to_checkpoint()
        files = checkpoint.files | {"ensemble": self.ensemble}
        tensors = {name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in files.items()}
        return freeze({"manifest": checkpoint.manifest, "files": tensors})
