"""Without a reference, agents are judged by paired play in imagination."""

import torch

from agents.imagination import Imagination, Opponents
from agents.team import Team
from infra.registry import versions
from prowl.execution.context import HasData
from prowl.promotion.verdicts import Finding, paired
from prowl.training.penalty import uncertainty_penalty
from prowl.workspace import models

IMAGINED = "_in_imagination"  # ends the name of each rule here
_SEATS = 1024


def imagined_matches(
    runtime: HasData, cycle: int, rule: str, candidate: Team, rival: Team | None
) -> tuple[Finding, dict[str, float], int]:
    """Compares two teams from the same starts, in the newest sound world and with the uncertainty penalty.

    Without a rival, the candidate plays an untrained team. This returns the finding, the candidate's own return by team
    without the penalty, and the number of steps in an episode.
    """
    workspace, spec, settings = runtime.workspace, runtime.spec, runtime.config.promotion
    latest = models.find(workspace, f"{models.WORLD_MODEL}@{versions.LATEST}")
    world = runtime.world(models.newest_sound_world(workspace, latest.version))
    starts, penalty = (
        world.resets[: max(settings.min_pairs, _SEATS // len(spec.participants))],
        uncertainty_penalty(runtime, world.model),
    )
    limit, other = runtime.config.mining.limit(spec.max_steps), rival or Team(spec, candidate.settings)

    def play(team: Team, opponents: Opponents | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(runtime.seed(cycle, rule))
        explore = team.mixed or team not in (candidate, rival)
        rollout = Imagination(world.model).play(
            team.networks, starts, limit, generator, explore=explore, uncertainty=True, opponents=opponents
        )
        return penalty.rewards_TBP(rollout).sum(0), rollout.rewards_TBP.sum(0)

    (own_BP, plain_BP), rivals_BP, gains = play(candidate), play(other)[0], []
    for slots in spec.teams.values():
        if candidate.mixed:
            seats_BP = torch.ones_like(own_BP, dtype=torch.bool).index_fill(1, torch.tensor(slots), False)
            own_BP = play(candidate, Opponents(other.networks, seats_BP))[0]
        gains.append((own_BP - rivals_BP)[:, slots].mean(1))
    finding = paired(rule + IMAGINED, torch.stack(gains).mean(0).numpy(), settings.confidence, settings.min_pairs)
    return finding, {team: float(plain_BP[:, slots].mean()) for team, slots in spec.teams.items()}, limit
