"""These stages run once for a workspace, and make its first world model and agents."""

import itertools
from dataclasses import asdict, replace

import numpy as np

from agents.learners.unroll import can_differentiate
from agents.policies.memory import TRAIL_STEPS, leaves_trail
from agents.settings import PPO, VALUE_GRADIENTS
from agents.team import Team, TeamSettings
from infra.registry.tables import Cycle, Document
from prowl.config.schema import COMPILED
from prowl.errors import BudgetSpent
from prowl.execution.collecting import collect
from prowl.mining.buffer.start_states import with_start_states
from prowl.promotion import world_rules
from prowl.promotion.agent_rules import against_random
from prowl.stages import common
from prowl.stages.once import stage
from prowl.stages.runtime import Runtime
from prowl.training.base_model import train_base
from prowl.training.self_play import train_agents
from prowl.workspace import inbox, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.workspace.results import BaseAgentsResult, BaseWorldModelResult, CapturesResult
from prowl.workspace.staging import StagedWrites
from prowl.worlds.playing.policies import chosen_player
from prowl.worlds.playing.recording import Game
from prowl.worlds.playing.sticky import StickyPlayer
from prowl.worlds.reference import describing
from world_model.data.episode import Episode
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibration_rows
from world_model.networks.infos import require_recorded
from world_model.networks.model import SimulationModel


@stage
def captures(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> CapturesResult:
    """Takes in imported recordings, and records scripted, random or the user's own play.

    Long episodes are cut, so that there are several starts and some to validate on.
    """
    config, spec, limit = runtime.config, runtime.declared_spec, 0
    played: list[Episode] = []
    imported = inbox.take_in(runtime.workspace, cycle.id)
    if not config.offline and config.captures.imported == "add":
        played, limit = _play_captures(runtime, cycle)
    if not (episodes := played or runtime.episodes.captures()):
        raise BudgetSpent("Interrupted runs have spent the budget. Raise budget.real_steps to go on.")
    return CapturesResult(
        spec=describing.complete(spec, episodes, limit if played else 0).to_json(),
        episodes=len(played) + sum(row.episodes for row in imported),
        steps=sum(map(len, played)) + (steps := sum(row.steps for row in imported)),
        imported_steps=steps,
        program=runtime.reference.name if config.world.name.startswith(COMPILED) else None,
        mean_return=None if runtime.why_no_agents else float(np.mean([episode.mean_return() for episode in episodes])),
    )


def _play_captures(runtime: Runtime, cycle: Cycle) -> tuple[list[Episode], int]:
    """Returns the episodes, and the step at which the longest of them would have been cut off."""
    config, spec, allowance = runtime.config, runtime.declared_spec, cycle.plan["steps"]["captures"]
    with runtime.workspace.registry.transaction() as tx:  # a resumed run must store its episodes from the same origins
        tx.all(Cycle, id=cycle.id)[0].plan = cycle.plan | {"spec": spec.to_json()}
    source, player = chosen_player(runtime.reference, config.policies.captures)
    short = long = min(spec.max_steps, max(allowance // 40, min(100, allowance // 8)))
    if config.dense:  # the first two episodes are long, to reach the late states and to show the time limit
        short, long = min(spec.max_steps, max(1, allowance // 20)), min(spec.max_steps, max(1, allowance // 3))
        player = StickyPlayer(spec, player) if source == "random" else player
    games = (
        Game(player, runtime.seed(cycle.id, "captures", index), long if index < 2 else short, source)
        for index in itertools.count()
    )
    played = collect(runtime, cycle, "captures", allowance, games)
    return played, long if any(len(episode) > short for episode in played) else short


@stage
def base_world_model(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> BaseWorldModelResult:
    """Trains the first world model on the captures, and makes it the champion."""
    CapturesResult.of(runtime.workspace, cycle.id)
    episodes = runtime.episodes.captures()
    require_recorded(episodes, runtime.config.world.info_names)
    model, training = train_base(runtime, runtime.training_length.base_gradient_steps)
    world, gate = with_start_states(runtime, cycle.id, model, Timeline(model.spec, episodes), episodes)
    world, about_infos = common.with_infos(runtime, cycle, replace(world, training_state=training.optimizer), episodes)

    finding = world_rules.beats_no_change(world.model, runtime.episodes, runtime.workspace)
    metrics: Document = (
        common.model_metrics(runtime, world.model, training)
        | gate
        | {
            "regressed": False,
            "flagged": finding.verdict != "passed",
        }
    )
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=[])
    version = models.register(draft, WORLD_MODEL, cycle.id, world.to_checkpoint(), metrics | about_infos, lineage)
    common.promote_first_version(draft, WORLD_MODEL, finding)
    return BaseWorldModelResult(version=version, **metrics, world_model_findings=[asdict(finding)])


@stage
def base_agents(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> BaseAgentsResult:
    """Trains the first agents in the first world model, and tries them against random play."""
    common.complete_cycle(draft, cycle)
    if runtime.why_no_agents:
        return BaseAgentsResult(skipped=runtime.why_no_agents)
    spec, settings = runtime.spec, runtime.config.agents
    world = models.numbered(
        runtime.workspace, WORLD_MODEL, BaseWorldModelResult.of(runtime.workspace, cycle.id).version
    )
    timeline = Timeline(replace(spec, history=1), runtime.episodes.captures())
    rewards = timeline.rewards[timeline.transitions].double()
    span = 1 / max(1 - settings.discount(spec.max_steps), 1 / spec.max_steps)
    return_scale = (
        float(rewards.mean(0).abs().mean() * span / 2 + rewards.std(0, correction=0).mean() * span**0.5) or 1.0
    )
    model = runtime.world(world).model
    differentiable = can_differentiate(model, runtime.episodes.captures())
    learner = VALUE_GRADIENTS if differentiable and settings.learner != PPO else PPO
    design = TeamSettings(settings.width, return_scale, learner, *_memory(runtime, model))
    team = Team(spec, design, runtime.seed(cycle.id, "policies"))
    team.calibrate(timeline.states(calibration_rows(timeline)))
    team, metrics = train_agents(runtime, cycle.id, team, world, runtime.training_length.base_agent_steps, [])

    played = against_random(runtime, cycle, team)
    metrics["flagged"] = played.findings[0].verdict != "passed"
    lineage = common.lineage(runtime, cycle, AGENTS, world_model=world.version)
    version = models.register(draft, AGENTS, cycle.id, team.to_checkpoint(), metrics, lineage)
    common.promote_first_version(draft, AGENTS, played.findings[0])
    return BaseAgentsResult(version=version, **metrics, **common.returns(runtime, cycle, team, world, played))


def _memory(runtime: Runtime, model: SimulationModel) -> tuple[int, bool]:
    """Returns how many steps the agents remember, and whether they keep only their trail.

    They need what the model needs. On a grid a trail also pays, because a small view doesn't show the way round things.
    """
    asked, needed = runtime.config.agents.memory, model.size.memory or 0
    trail = not needed and any(leaves_trail(runtime.spec, role) for role in runtime.spec.roles)
    steps = (TRAIL_STEPS if trail else needed) if asked is None else asked
    return steps, trail and steps > 0
