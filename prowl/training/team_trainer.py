"""The agents and the adversary are trained alike, by a `TeamTrainer`."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from agents.learners.lesson import Lesson
from agents.recollection import Memories
from agents.settings import PPO
from agents.team import Team
from infra.registry.tables import Version
from prowl.execution import ray_resources
from prowl.execution.context import TrainingContext
from prowl.execution.placement import host_algorithm
from prowl.workspace.cycles import cycle_name
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.scoring.ensemble import Ensemble
from world_model.simulation.checkpoint import LearnedWorld, pack, unpack
from world_model.training.resuming import Timer

if TYPE_CHECKING:
    from agents.learners.selfplay import SelfPlayResult

_ENSEMBLE_STEPS = 125  # gradient steps in each cycle


@dataclass(frozen=True)
class TeamTrainer:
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
        """Returns the weights of an ensemble that is fitted to the real play, going on from earlier ones."""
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


def _return_scale(timeline: Timeline, discount: float, episode_steps: int) -> float:
    """Returns the rough size of a discounted return, by which PPO's critic divides."""
    rewards_BP, span = timeline.rewards[timeline.transitions].double(), 1 / max(1 - discount, 1 / episode_steps)
    return float(rewards_BP.mean(0).abs().mean() * span / 2 + rewards_BP.std(0, correction=0).mean() * span**0.5) or 1.0
