"""The fidelity gate: from which start states the learned world can be trusted."""

import torch
from torch import Tensor

from world_model.data.timeline import Timeline, batches
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.settings import GateConfig
from world_model.simulation.checkpoint import Gate
from world_model.simulation.server import WorldServer

_MOST_CLOSED = 0.5  # of the starts, so that a poor model still leaves somewhere to practise


def inspect(
    model: SimulationModel,
    timeline: Timeline,
    rows_B: Tensor,
    episode_B: Tensor,
    settings: GateConfig,
    forgive_chance: bool,
) -> Gate:
    """Replays the recorded actions from each row, and quarantines the starts that the model then gets wrong."""
    regret_B = regret.from_starts(model, timeline, rows_B, settings.steps, forgive_chance)
    bar = max(settings.tolerance, float(regret_B.quantile(1 - _MOST_CLOSED)))
    unsure = disagreement(model, timeline, rows_B).amax(-1).quantile(settings.unsure_quantile)
    return Gate(episode_B, regret_B, regret_B <= bar, unsure)


def disagreement(model: SimulationModel, timeline: Timeline, rows_B: Tensor) -> Tensor:
    """[B, N]: between the model's heads, on the recorded step from each row."""
    server, found = WorldServer(model), []
    for rows in batches(rows_B, len(model.spec.entities)):
        step = server.step(timeline.states(rows), timeline.actions[rows], uncertainty=True)
        assert step.disagreement_BN is not None
        found.append(step.disagreement_BN)
    return torch.cat(found)
