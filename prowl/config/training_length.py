"""Training has a default length for when neither a preset nor the user has given one."""

from dataclasses import astuple, dataclass, replace

from prowl.config.schema import Config
from world_model.data.spec import WorldSpec

_LARGE = 16  # entities. Beyond that both real and imagined steps cost several times more.


@dataclass(frozen=True)
class TrainingLength:
    """These are gradient steps for the world model, and imagined steps for the agents."""

    base_gradient_steps: int
    gradient_steps: int
    base_agent_steps: int
    agent_steps: int


_USUAL, _IN_A_LARGE_WORLD = TrainingLength(2000, 800, 500_000, 750_000), TrainingLength(800, 250, 200_000, 250_000)
_DENSE = TrainingLength(300, 300, 100_000, 100_000)  # for each 2,000 real steps in a cycle, and for each agent
_DENSE_CYCLE = 2000


def training_length(config: Config, spec: WorldSpec) -> TrainingLength:
    """Returns the configured lengths, with defaults that depend on the size of the world."""
    given = (config.finetune.base_steps, config.finetune.steps, config.agents.base_steps, config.agents.steps)
    default = _IN_A_LARGE_WORLD if len(spec.entities) > _LARGE else _USUAL
    if config.dense:
        times = max(1, round(config.budget.per_cycle / _DENSE_CYCLE))
        for_team = replace(
            _DENSE,
            base_agent_steps=_DENSE.base_agent_steps * len(spec.participants),
            agent_steps=_DENSE.agent_steps * len(spec.participants),
        )
        default = replace(
            for_team, gradient_steps=for_team.gradient_steps * times, agent_steps=for_team.agent_steps * times
        )
    return TrainingLength(*(steps or otherwise for steps, otherwise in zip(given, astuple(default), strict=True)))
