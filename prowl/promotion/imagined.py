"""Agents are also played in imagination. Without real steps, that is all there is to judge them by."""

from collections.abc import Sequence

import torch
from torch import Tensor

from agents.imagination import Imagination, Opponents, imagine_on
from agents.team import Team
from prowl.config.schema import PromotionConfig
from prowl.promotion.verdicts import Finding, paired
from world_model.data.state import State
from world_model.devices import CPU
from world_model.networks.model import SimulationModel
from world_model.simulation.checkpoint import LearnedWorld

IMAGINED = "_in_imagination"  # ends the name of each rule here
_SEATS, _STEPS = 1024, 100


def imagined_returns(
    model: SimulationModel, team: Team, starts: State, seed: int, device: torch.device = CPU
) -> Tensor:
    """[B, P]: plays whole episodes in the learned world, up to its time limit."""
    generator = torch.Generator().manual_seed(seed)
    rollout = imagine_on(device, model, team.networks, starts, model.spec.max_steps, generator, explore=team.samples)
    return rollout.rewards_TBP.sum(0)


def imagined_matches(
    settings: PromotionConfig, rule: str, worlds: Sequence[LearnedWorld], candidate: Team, rival: Team | None, seed: int
) -> Finding:
    """Compares two teams from the same starts. Without a rival, the candidate plays an untrained team.

    Agents look best in the model that they trained in, whose faults they have learned. So `worlds` holds each side's
    own model, and a start's gain is the mean over them.
    """
    spec, other = candidate.spec, rival or Team(candidate.spec, candidate.settings)
    starts = worlds[0].resets[: max(settings.min_pairs, _SEATS // len(spec.participants))]

    def play(model: SimulationModel, team: Team, opponents: Opponents | None = None) -> Tensor:
        explore, steps = team.samples or team not in (candidate, rival), min(_STEPS, model.spec.max_steps)
        generator = torch.Generator().manual_seed(seed)
        played = Imagination(model).play(team.networks, starts, steps, generator, explore=explore, opponents=opponents)
        return played.rewards_TBP.sum(0)

    gains = []
    for model in (world.model for world in worlds):
        rivals_BP = play(model, other)
        for slots in spec.teams.values():
            seats_BP = torch.ones_like(rivals_BP, dtype=torch.bool).index_fill(1, torch.tensor(slots), False)
            own_BP = play(model, candidate, Opponents(other.networks, seats_BP) if candidate.mixed else None)
            gains.append((own_BP - rivals_BP)[:, slots].mean(1))
    return paired(rule + IMAGINED, torch.stack(gains).mean(0).numpy(), settings.confidence, settings.min_pairs)
