"""Self-play in a version of the learned world, with the league where the world is competitive."""

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from functools import partial

from agents import league
from agents.league import Member
from agents.team import Team
from infra.registry.tables import Document, Version
from prowl.execution import ray_resources
from prowl.execution.collecting import cycle_name
from prowl.execution.placement import hosted
from prowl.mining.suspects import recent_play
from prowl.promotion.offline_rules import caution_for
from prowl.stages.runtime import Runtime
from prowl.training import opponent_cloning
from prowl.workspace import models
from prowl.worlds.policies import OwnPlayer
from world_model.checkpoint import LearnedWorld
from world_model.resuming import Timer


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
    from agents.selfplay import Session, session

    workspace, config = runtime.workspace, runtime.config
    runtime.need_ray(*astuple(ray_resources.self_play(config)))
    removed = models.pruned(workspace, models.AGENTS)
    members = [each for each in members if each.version not in removed]
    checkpoint = models.checkpoint_of(workspace, world)
    frozen = [
        models.checkpoint_of(workspace, models.numbered(workspace, models.AGENTS, each.version)) for each in members
    ]
    opponents = list(zip(frozen, league.chances(members), strict=True))
    seed = runtime.seed(cycle, "self-play")
    if config.policies.opponent and team.mixed and (share := config.policies.opponent_share):
        player, stored = OwnPlayer(runtime.reference, config.policies.opponent), recent_play(runtime, cycle)
        copied = opponent_cloning.copy_of(player, team, stored, seed).to_checkpoint()
        opponents = [*((each, chance * (1 - share)) for each, chance in opponents), (copied, share)]
    caution = caution_for(runtime, LearnedWorld.from_checkpoint(checkpoint).model) if config.offline else None
    identity = (team.to_checkpoint().files["weights"], world.digest, members, config.agents, config.gate, steps, seed)
    keeper = runtime.training_states.keeper(
        cycle, "self-play", *identity, *filter(None, (caution, config.policies.opponent))
    )
    make = partial(session, team, checkpoint, config.agents, steps, seed, opponents, config.gate.enabled, caution)
    with hosted(runtime, ray_resources.algorithm(config), make) as call:
        if keeper.saved:
            call(partial(Session.restore, data=keeper.saved))
        timer, done = Timer(keeper.every_s), call(Session.steps)
        while done < steps:
            runtime.progress(task, done, steps)
            done = call(Session.iterate)
            if timer.due():
                keeper.save(call(Session.save))
        runtime.progress(task, done, steps)
        result = call(Session.result)

    metrics: Document = {key: getattr(result, key) for key in ("imagined_steps", "curves", "device", "devices")}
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
