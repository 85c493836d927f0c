"""Agents train by self-play in a version of the learned world. In a competitive world they also play the league."""

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from agents import league
from agents.adversary import Adversary
from agents.doubt import DoubtPrice
from agents.imagination import Imagination
from agents.league import Member
from agents.learners.lesson import Lesson
from agents.recollection import Memories
from agents.settings import PPO
from agents.team import Team
from infra.registry.tables import Cycle, Document, Version
from prowl.execution import ray_resources
from prowl.execution.context import HasData, TrainingContext
from prowl.execution.placement import host_algorithm
from prowl.mining.search import adversary_share
from prowl.training import opponent_cloning
from prowl.workspace import Workspace, budget, cycles, models
from prowl.workspace.cycles import cycle_name
from prowl.workspace.results import FailureSetResult
from prowl.worlds.playing.policies import OwnPlayer
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.scoring.ensemble import Ensemble
from world_model.simulation.checkpoint import TRAINING, Checkpoint, LearnedWorld, pack, unpack
from world_model.training.resuming import Timer

if TYPE_CHECKING:
    from agents.learners.selfplay import SelfPlayResult

_TRIAL_STARTS, _TRIAL_STEPS = 128, 60
_ENSEMBLE_STEPS = 125  # gradient steps in each cycle
_BOLDNESS = 4.0  # The adversary's price for doubt is this many times its share, so it strays furthest when needed most.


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
    trainer = _Trainer(runtime, cycle.id, world, learned, played)

    members = [member for member in members if member.version not in models.pruned(workspace, models.AGENTS)]
    frozen = [_policies_of(workspace, member.version) for member in members]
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
    if not unchecked and (share := _adversary_share(runtime, cycle.id, learned, lesson.progress)):
        earlier = Adversary.of(team)
        ensemble = trainer.ensemble(earlier.ensemble if earlier else None)
        anchor = replace(result.team.to_checkpoint(), files={"weights": result.team.to_checkpoint().files["weights"]})
        curious = replace(
            lesson,
            steps=config.adversary.steps,
            seed=runtime.seed(cycle.id, "adversary"),
            progress=0.0,
            doubt=DoubtPrice(ensemble, _BOLDNESS * share),
            anchor=(anchor, config.adversary.kl_weight),
        )
        trained = trainer.train("the adversary", earlier.team if earlier else result.team, curious)
        result.team.adversary = Adversary(trained.team, ensemble).to_bytes()
        divergences = [curve["anchor_kl"][-1] for curve in trained.curves.values() if "anchor_kl" in curve]
        metrics |= {"adversary_share": share, "adversary_kl": float(np.mean(divergences)) if divergences else None}
    return result.team, metrics


@dataclass(frozen=True)
class _Trainer:
    """Trains teams in one version of the learned world, on Ray, and resumes a training that was interrupted."""

    runtime: TrainingContext
    cycle: int
    version: Version
    world: LearnedWorld
    played: Sequence[Episode]

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.world.model.spec, self.played)

    def ensemble(self, earlier: bytes | None) -> bytes:
        seed = self.runtime.seed(self.cycle, "ensemble")
        ensemble = Ensemble(self.world.model, seed)
        if earlier:
            ensemble.load_state_dict(unpack(earlier))
        ensemble.fit(self.world.model, self.timeline, _ENSEMBLE_STEPS * (1 if earlier else 3), seed)
        return pack(ensemble.state_dict())

    def train(self, name: str, team: Team, lesson: Lesson) -> "SelfPlayResult":
        """Here the lesson's steps are as the settings count them, and are turned into joint steps."""
        runtime, config, seats = self.runtime, self.runtime.config, len(team.spec.participants)
        steps = math.ceil(lesson.steps / (seats if team.settings.learner == PPO else 1))
        task = f"{cycle_name(self.cycle)}: imagined steps {'of' if name == 'self-play' else 'for'} {name}"
        runtime.progress(task, 0, steps)
        from agents.learners.selfplay import Session, session

        team = Team.from_checkpoint(team.to_checkpoint())
        team.follow(self.world.starts, _return_scale(self.timeline, lesson.discount, self.world.model.spec.max_steps))
        memories = Memories.from_episodes(team, self.world.starts, self.played) if team.settings.memory else None
        lesson = replace(lesson, steps=steps, memories=memories)
        runtime.require_ray(*astuple(ray_resources.self_play(config)))
        identity = (team.to_checkpoint().files["weights"], self.version.digest, config.agents, steps, lesson.seed)
        keeper = runtime.training_states.checkpointer(
            self.cycle, name, *identity, len(lesson.league), bool(lesson.doubt)
        )
        with host_algorithm(runtime, ray_resources.algorithm(config), partial(session, team, lesson)) as call:
            if keeper.saved:
                call(partial(Session.restore, data=keeper.saved))
            timer, done = Timer(keeper.every_s), call(Session.steps)
            while done < steps:
                runtime.progress(task, done, steps)
                done = call(Session.iterate)
                if timer.due():
                    keeper.save(call(Session.save))
            runtime.progress(task, done, steps)
            return call(Session.result)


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


def _policies_of(workspace: Workspace, version: int) -> Checkpoint:
    checkpoint = models.checkpoint_of(workspace, models.numbered(workspace, models.AGENTS, version))
    return replace(checkpoint, files={"weights": checkpoint.files["weights"]})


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


def _return_scale(timeline: Timeline, discount: float, episode_steps: int) -> float:
    """Returns the rough size of a discounted return, by which PPO's critic divides."""
    rewards_BP, span = timeline.rewards[timeline.transitions].double(), 1 / max(1 - discount, 1 / episode_steps)
    return float(rewards_BP.mean(0).abs().mean() * span / 2 + rewards_BP.std(0, correction=0).mean() * span**0.5) or 1.0


def _adversary_share(runtime: HasData, cycle: int, world: LearnedWorld, progress: float) -> float:
    config, log = runtime.config, runtime.episodes
    if config.mining.source != "screens" or not config.adversary.share:
        return 0.0
    numbers = sorted({*range(max(1, cycle - adversary_share.CYCLES + 1), cycle + 1), min(cycle, 1)} - {0})
    results = (FailureSetResult.find(runtime.workspace, number) for number in reversed(numbers))
    report = next((result.adversary for result in results if result and result.adversary), None)
    by_cycle = [log.read(cycle=number) for number in numbers]
    return adversary_share.next_share(
        config.adversary.share, by_cycle, world.model.spec, budget.total(config, cycle), progress, report
    )
