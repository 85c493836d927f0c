"""Self-play in a version of the learned world, with the league where the world is competitive."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from agents import league
from agents.league import Member
from agents.team import Team
from infra.registry.tables import Document, Version
from prowl import models
from prowl.collecting import cycle_name
from prowl.runtime import Runtime
from world_model.checkpoint import LearnedWorld


def league_after(version: Version) -> list[Member]:
    """Each version of the agents records the league that it faced, so a rollback restores that too."""
    if "rating" not in version.metrics:
        return []
    members = [Member(**each) for each in version.metrics["league"]]
    return league.admitted(members, version.version, version.metrics["rating"])


def practise(
    runtime: Runtime, cycle: int, team: Team, world: Version, agent_steps: int, members: Sequence[Member]
) -> tuple[Team, Document]:
    """The trained team, and its metrics."""
    task = f"{cycle_name(cycle)}: imagined steps of self-play"
    steps = math.ceil(agent_steps / len(runtime.spec.participants))
    runtime.progress(task, 0, steps)
    from agents.selfplay import self_play

    workspace, settings = runtime.workspace, runtime.config.agents
    gpus = settings.runners * settings.gpus_per_runner + settings.learners * settings.gpus_per_learner
    runtime.need_ray("Self-play (agents.runners and agents.learners)", settings.runners + settings.learners, gpus)
    checkpoint = models.checkpoint_of(workspace, world)
    frozen = [
        models.checkpoint_of(workspace, models.numbered(workspace, models.AGENTS, each.version)) for each in members
    ]
    opponents = list(zip(frozen, league.chances(members), strict=True))
    seed = runtime.seed(cycle, "self-play")
    report = partial(runtime.progress, task, total=steps)
    result = self_play(team, checkpoint, settings, steps, seed, report, opponents, runtime.config.gate.enabled)

    metrics: Document = {"imagined_steps": result.imagined_steps, "curves": result.curves, "device": result.device}
    if team.mixed:
        learned, seed = LearnedWorld.from_checkpoint(checkpoint), runtime.seed(cycle, "league")
        rated = [
            replace(
                member, win_share=league.imagined_win_share(learned, result.team, Team.from_checkpoint(weights), seed)
            )
            for member, weights in zip(members, frozen, strict=True)
        ]
        metrics |= {
            "rating": league.rating(rated) if rated else league.FIRST_RATING,
            "league": [asdict(each) for each in rated],
        }
    return result.team, metrics
