"""How long each training stage is, where no preset or user has said."""

from dataclasses import astuple, dataclass

from prowl.config.schema import Config
from world_model.spec import WorldSpec

_LARGE = 16  # entities. Beyond that both real and imagined steps cost several times more.


@dataclass(frozen=True)
class Effort:
    base_gradient_steps: int
    gradient_steps: int
    base_agent_steps: int
    agent_steps: int


_USUAL, _IN_A_LARGE_WORLD = Effort(2000, 800, 500_000, 750_000), Effort(800, 250, 200_000, 250_000)


def effort(config: Config, spec: WorldSpec) -> Effort:
    given = (config.finetune.base_steps, config.finetune.steps, config.agents.base_steps, config.agents.steps)
    default = _IN_A_LARGE_WORLD if len(spec.entities) > _LARGE else _USUAL
    return Effort(*(each or otherwise for each, otherwise in zip(given, astuple(default), strict=True)))
