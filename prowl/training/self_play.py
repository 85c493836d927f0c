"""Agents train by self-play in a version of the learned world. In a competitive world they also play the league."""

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from functools import partial

import numpy as np

from agents import league
from agents.league import Member
from agents.learners.novelty import exploration_after
from agents.recollection import Memories
from agents.settings import PPO, AgentsConfig, Exploration, long_discount
from agents.team import Team
from infra.registry.tables import Document, Version
from prowl.execution import ray_resources
from prowl.execution.context import HasData, TrainingContext
from prowl.execution.placement import host_algorithm
from prowl.mining.search.suspects import recent_play
from prowl.training import opponent_cloning
from prowl.training.penalty import uncertainty_penalty
from prowl.workspace import budget, models
from prowl.workspace.cycles import cycle_name
from prowl.worlds.playing.policies import OwnPlayer
from world_model.simulation.checkpoint import LearnedWorld
from world_model.training.resuming import Timer


def league_after(version: Version) -> list[Member]:
    """Returns the league that this version's successor faces.

    Each version of the agents records the league that it faced, so a rollback restores that too.
    """
    if "rating" not in version.metrics:
        return []
    members = [Member(**stored) for stored in version.metrics["league"]]
    return league.admitted(members, version.version, version.metrics["rating"])


def train_agents(
    runtime: TrainingContext, cycle: int, team: Team, world: Version, agent_steps: int, members: Sequence[Member]
) -> tuple[Team, Document]:
    """Trains the team in a version of the learned world, and returns the trained team with its metrics."""
    task = f"{cycle_name(cycle)}: imagined steps of self-play"
    settings, exploration = runtime.config.agents, Exploration()
    if runtime.config.dense:
        team, settings, exploration = _for_dense_model(runtime, cycle, team, runtime.world(world))
    steps = math.ceil(agent_steps / len(runtime.spec.participants))
    runtime.progress(task, 0, steps)
    from agents.learners.selfplay import Session, session

    workspace, config = runtime.workspace, runtime.config
    runtime.require_ray(*astuple(ray_resources.self_play(config)))
    removed = models.pruned(workspace, models.AGENTS)
    members = [member for member in members if member.version not in removed]
    checkpoint = models.checkpoint_of(workspace, world)
    frozen = [
        models.checkpoint_of(workspace, models.numbered(workspace, models.AGENTS, member.version)) for member in members
    ]
    opponents = list(zip(frozen, league.chances(members), strict=True))
    seed = runtime.seed(cycle, "self-play")
    if config.policies.opponent and team.mixed and (share := config.policies.opponent_share):
        player, stored = OwnPlayer(runtime.reference, config.policies.opponent), recent_play(runtime, cycle)
        copied = opponent_cloning.clone_opponent(player, team, stored, seed).to_checkpoint()
        opponents = [*((opponent, chance * (1 - share)) for opponent, chance in opponents), (copied, share)]
    unchecked = config.offline or config.budget.paused  # No real episode will catch the agents exploiting the model.
    penalty = uncertainty_penalty(runtime, LearnedWorld.from_checkpoint(checkpoint).model) if unchecked else None
    identity = (team.to_checkpoint().files["weights"], world.digest, members, config.agents, config.gate, steps, seed)
    keeper = runtime.training_states.checkpointer(
        cycle, "self-play", *identity, *filter(None, (penalty, config.policies.opponent))
    )
    options = opponents, config.gate.enabled, penalty, exploration, _real_memories(runtime, cycle, team, world)
    make = partial(session, team, checkpoint, settings, steps, seed, *options)
    with host_algorithm(runtime, ray_resources.algorithm(config), make) as call:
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
        result.team.training_state = call(Session.progress) if config.dense else None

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
            "league": [asdict(member) for member in rated],
        }
    return result.team, metrics


def _real_memories(runtime: TrainingContext, cycle: int, team: Team, world: Version) -> Memories | None:
    """Returns the memories that the agents would have at the world's starts, after the real play that led there."""
    if not team.settings.memory:
        return None
    played = runtime.episodes.training_sample(runtime.seed(cycle, "episodes"))
    return Memories.from_episodes(team, runtime.world(world).starts, played)


def _for_dense_model(
    runtime: HasData, cycle: int, team: Team, world: LearnedWorld
) -> tuple[Team, AgentsConfig, Exploration]:
    """Returns the team with its normalisers refitted, and the discount and exploration that the data now call for."""
    config, settings = runtime.config, runtime.config.agents
    team = Team.from_checkpoint(team.to_checkpoint())
    team.follow(world.starts)
    if settings.gamma is None:
        settings = replace(settings, gamma=long_discount(world.model.spec.max_steps))
    if team.settings.learner == PPO:  # there a seat is one agent's, and with value gradients the whole team's
        settings = replace(settings, seats=settings.seats * len(team.spec.participants))
    entropy = np.interp(cycle, [0, config.cycles], [settings.first_entropy, settings.last_entropy])
    played = runtime.episodes.training_sample(runtime.seed(cycle, "episodes"))
    return team, settings, exploration_after(played, float(entropy), settings.novelty, budget.total(config, cycle))
