"""Without a reference, agents pay a penalty for going where the world model is unsure."""

from agents.learners.caution import UncertaintyPenalty
from prowl.execution.context import HasData
from world_model.data.timeline import Timeline
from world_model.networks.model import SimulationModel
from world_model.scoring import gate

_USUAL = 0.95  # Disagreement up to this quantile of the recorded steps costs nothing.
_STEPS = 4096


def uncertainty_penalty(runtime: HasData, model: SimulationModel) -> UncertaintyPenalty:
    """Scales the penalty by how much the model's heads disagree on recorded steps."""
    timeline = Timeline(model.spec, runtime.episodes.recent_validation() or runtime.episodes.captures())
    doubts_BN = gate.disagreement(model, timeline, timeline.spread(_STEPS))
    usual = float(doubts_BN[doubts_BN > 0].quantile(_USUAL)) if doubts_BN.any() else 1.0
    return UncertaintyPenalty(usual, runtime.config.captures.penalty * float(model.reward_scale))
