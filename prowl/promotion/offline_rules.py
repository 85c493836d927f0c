"""The uncertainty penalty, and promotion rules for agents that can play only in imagination."""

import torch

from agents.caution import Caution
from agents.imagination import Imagination, Opponents
from agents.team import Team
from infra.registry import versions
from prowl.promotion.verdicts import Finding, paired
from prowl.stages.runtime import Runtime
from prowl.workspace import models
from world_model import gate
from world_model.model import SimulationModel
from world_model.timeline import Timeline

IMAGINED = "_in_imagination"  # ends the name of each rule here
_USUAL = 0.95  # the quantile of recorded disagreement that is free
_STEPS, _SEATS = 4096, 1024


def caution_for(runtime: Runtime, model: SimulationModel) -> Caution:
    timeline = Timeline(model.spec, runtime.episodes.recent_validation() or runtime.episodes.captures())
    doubts_BN = gate.disagreement(model, timeline, timeline.spread(_STEPS))
    usual = float(doubts_BN[doubts_BN > 0].quantile(_USUAL)) if doubts_BN.any() else 1.0
    return Caution(usual, runtime.config.captures.penalty * float(model.reward_scale))


def imagined_duel(
    runtime: Runtime, cycle: int, rule: str, candidate: Team, rival: Team | None
) -> tuple[Finding, dict[str, float], int]:
    """Paired by start, with the penalty, in the newest sound world. Without a rival it plays an untrained team.

    Also the candidate's own return by team, without the penalty, and the steps that it is over.
    """
    workspace, spec, settings = runtime.workspace, runtime.spec, runtime.config.promotion
    latest = models.find(workspace, f"{models.WORLD_MODEL}@{versions.LATEST}")
    world = runtime.world(models.newest_sound_world(workspace, latest.version))
    starts, caution = (
        world.resets[: max(settings.min_pairs, _SEATS // len(spec.participants))],
        caution_for(runtime, world.model),
    )
    limit, other = runtime.config.mining.limit(spec.max_steps), rival or Team(spec, candidate.settings)

    def play(team: Team, opponents: Opponents | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(runtime.seed(cycle, rule))
        explore = team.mixed or team not in (candidate, rival)
        rollout = Imagination(world.model).play(
            team.networks, starts, limit, generator, explore=explore, uncertainty=True, opponents=opponents
        )
        return caution.rewards_TBP(rollout).sum(0), rollout.rewards_TBP.sum(0)

    (own_BP, plain_BP), rivals_BP, gains = play(candidate), play(other)[0], []
    for slots in spec.teams.values():
        if candidate.mixed:
            seats_BP = torch.ones_like(own_BP, dtype=torch.bool).index_fill(1, torch.tensor(slots), False)
            own_BP = play(candidate, Opponents(other.networks, seats_BP))[0]
        gains.append((own_BP - rivals_BP)[:, slots].mean(1))
    finding = paired(rule + IMAGINED, torch.stack(gains).mean(0).numpy(), settings.confidence, settings.min_pairs)
    return finding, {team: float(plain_BP[:, slots].mean()) for team, slots in spec.teams.items()}, limit
