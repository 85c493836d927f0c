"""One training of a renderer, of either kind."""

from dataclasses import dataclass

from world_model.settings import RendererConfig
from world_model.simulation.checkpoint import Checkpoint
from world_model.training.trainer import Descent

_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class RendererJob:
    checkpoint: Checkpoint
    steps: int
    settings: RendererConfig
    zero_stage: int
    seed: int

    def descent(self) -> Descent:
        rate = self.settings.learning_rate
        return Descent(self.steps, rate, _WEIGHT_DECAY, self.zero_stage, self.seed, "renderer.learning_rate")
