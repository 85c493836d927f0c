"""Agents train by self-play in a version of the learned world. In a competitive world they also play the league."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from agents import league
from agents.adversary import Adversary
from agents.doubt import DoubtPrice
from agents.imagination import Imagination
from agents.league import Member
from agents.learners.lesson import Lesson
from agents.settings import PPO
from agents.team import Team
from infra.registry.tables import Cycle, Document, Version
from prowl.execution.context import HasData, TrainingContext
from prowl.training import opponent_cloning
from prowl.training.adversary import train_adversary
from prowl.training.team_trainer import TeamTrainer
from prowl.workspace import budget, cycles, models
from prowl.worlds.playing.policies import OwnPlayer
from world_model.simulation.checkpoint import TRAINING, Checkpoint, LearnedWorld

_TRIAL_STARTS, _TRIAL_STEPS = 128, 60


def league_after(version: Version) -> list[Member]:
    """Returns the league that this version's successor faces.

    Each version of the agents records the league that it faced, so a rollback restores that too.
    """
    if "rating" not in version.metrics:
        return []
    members = [Member(**stored) for stored in version.metrics["league"]]
    return league.admitted(members, version.version, version.metrics["rating"])


def train_agents(
    runtime: TrainingContext, cycle: Cycle, team: Team, world: Version, agent_steps: int, members: Sequence[Member]
) -> tuple[Team, Document]:
    """Trains the team in a version of the learned world, and returns the trained team with its metrics.

    The team carries the adversary that the next cycle's mining will play.
    """
    config, workspace = runtime.config, runtime.workspace
    checkpoint, played = (
        models.checkpoint_of(workspace, world),
        runtime.episodes.training_sample(runtime.seed(cycle.id, "episodes")),
    )
    learned, seed = LearnedWorld.from_checkpoint(checkpoint), runtime.seed(cycle.id, "self-play")
    checkpoint = replace(checkpoint, files={name: data for name, data in checkpoint.files.items() if name != TRAINING})
    discount = (
        config.family.discount(learned.model.spec.max_steps) if config.agents.gamma is None else config.agents.gamma
    )
    lesson = Lesson(checkpoint, config.agents, agent_steps, seed, discount, min(1.0, _progress(runtime, cycle)))
    trainer = TeamTrainer(runtime, cycle.id, world, learned, played)

    members = [member for member in members if member.version not in models.pruned(workspace, models.AGENTS)]
    versions = (models.numbered(workspace, models.AGENTS, member.version) for member in members)
    frozen = [models.checkpoint_of(workspace, version).only_weights() for version in versions]
    own = replace(
        lesson, league=_opponents(runtime, cycle.id, team, list(zip(frozen, league.chances(members), strict=True)))
    )
    unchecked = config.offline or config.budget.paused  # No real episode will catch the agents exploiting the model.
    if unchecked and config.captures.penalty:
        own = replace(own, doubt=DoubtPrice(trainer.ensemble(None), -config.captures.penalty))
    result = trainer.train("self-play", team, own)
    metrics: Document = {key: getattr(result, key) for key in ("imagined_steps", "curves", "device", "devices")}
    if team.mixed:
        seed = runtime.seed(cycle.id, "league")
        shares = (league.imagined_win_share(learned, result.team, Team.from_checkpoint(one), seed) for one in frozen)
        rated = [replace(member, win_share=share) for member, share in zip(members, shares, strict=True)]
        metrics["rating"] = league.rating(rated) if rated else league.FIRST_RATING
        metrics["league"] = [asdict(member) for member in rated]
    elif team.settings.learner == PPO and any(role.actions.choices for role in team.spec.roles):
        result.team.settings = replace(result.team.settings, samples=_gains_by_sampling(learned, result.team, seed))

    result.team.adversary = team.adversary
    if not unchecked:
        adversary, about_it = train_adversary(trainer, lesson, Adversary.of(team), result.team)
        result.team.adversary, metrics = adversary.to_bytes() if adversary else None, metrics | about_it
    return result.team, metrics


def _gains_by_sampling(world: LearnedWorld, team: Team, seed: int) -> bool:
    """Says whether the team clearly earns more in imagination by sampling its actions than by taking the likeliest."""
    starts, steps = world.resets[:_TRIAL_STARTS], min(_TRIAL_STEPS, world.model.spec.max_steps)
    sampled_B, likeliest_B = (
        Imagination(world.model)
        .play(team.networks, starts, steps, torch.Generator().manual_seed(seed), explore=explore)
        .rewards_TBP.sum(0)
        .mean(1)
        for explore in (True, False)
    )
    gain_B = sampled_B - likeliest_B
    return len(gain_B) > 1 and bool(gain_B.mean() > gain_B.std() / len(gain_B) ** 0.5)


def _progress(runtime: HasData, cycle: Cycle) -> float:
    """Returns how far the run has come, by its cycles or by its budget. It is 1 in the last cycle."""
    is_last = cycle.id and not cycle.plan.get("kept") and not cycles.is_paused(cycle)
    by_steps = runtime.episodes.real_steps() / budget.total(runtime.config, cycle.id)
    return 1.0 if is_last else max(cycle.id / runtime.config.cycles, by_steps if cycle.id else 0.0)


def _opponents(
    runtime: TrainingContext, cycle: int, team: Team, members: list[tuple[Checkpoint, float]]
) -> list[tuple[Checkpoint, float]]:
    """Returns the league, with a learned copy of `policies.opponent` if there is one."""
    named, share = runtime.config.policies.opponent, runtime.config.policies.opponent_share
    if not (named and team.mixed and share):
        return members
    player, stored = OwnPlayer(runtime.reference, named), runtime.episodes.recent_play(cycle)
    copied = opponent_cloning.clone_opponent(player, team, stored, runtime.seed(cycle, "self-play")).to_checkpoint()
    return [*((member, chance * (1 - share)) for member, chance in members), (copied, share)]
