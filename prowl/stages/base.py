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
from prowl.promotion import world_rules
from prowl.stages import common, judging, modelling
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
from world_model.networks.comparisons import comparable
from world_model.networks.infos import require_recorded
from world_model.networks.model import SimulationModel
from world_model.simulation.views import views_of

_NOISE_MEMORY = 0.7  # Exploration that is drawn afresh on every step cancels itself out.
_SHORT_CAPTURES, _LONG_CAPTURES = 12, 4  # A capture takes at most one in so many of their steps.


@stage
def captures(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> CapturesResult:
    """Takes in imported recordings, and records scripted, random or the user's own play.

    Long episodes are cut, so that there are several starts and some to validate on.
    """
    config, spec = runtime.config, runtime.declared_spec
    played: list[Episode] = []
    imported = inbox.take_in(runtime.workspace, cycle.id)
    if not config.offline and config.captures.imported == "add":
        played = _play_captures(runtime, cycle)
    if not (episodes := played or runtime.episodes.captures()):
        raise BudgetSpent("Interrupted runs have spent the budget. Raise budget.real_steps to go on.")
    return CapturesResult(
        spec=describing.complete(spec, episodes).to_json(),
        episodes=len(played) + sum(row.episodes for row in imported),
        steps=sum(map(len, played)) + (steps := sum(row.steps for row in imported)),
        imported_steps=steps,
        program=runtime.reference.name if config.world.name.startswith(COMPILED) else None,
        mean_return=None if runtime.why_no_agents else float(np.mean([episode.mean_return() for episode in episodes])),
    )


def _play_captures(runtime: Runtime, cycle: Cycle) -> list[Episode]:
    config, spec, allowance = runtime.config, runtime.declared_spec, cycle.plan["steps"]["captures"]
    with runtime.workspace.registry.transaction() as tx:  # a resumed run must store its episodes from the same origins
        tx.all(Cycle, id=cycle.id)[0].plan = cycle.plan | {"spec": spec.to_json()}
    source, player = chosen_player(runtime.reference, config.policies.captures)
    # The first two episodes are long, to reach the late states and to show the time limit.
    short, long = (min(spec.max_steps, max(1, allowance // parts)) for parts in (_SHORT_CAPTURES, _LONG_CAPTURES))
    player = StickyPlayer(spec, player) if source == "random" else player
    games = (
        Game(player, runtime.seed(cycle.id, "captures", index), long if index < 2 else short, source)
        for index in itertools.count()
    )
    return collect(runtime, cycle, "captures", allowance, games)


@stage
def base_world_model(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> BaseWorldModelResult:
    """Trains the first world model on the captures, and makes it the champion."""
    CapturesResult.of(runtime.workspace, cycle.id)
    episodes = runtime.episodes.captures()
    require_recorded(episodes, runtime.config.world.info_names)
    model, training = train_base(runtime, runtime.config.finetune.base_steps)
    world = modelling.as_world(runtime, cycle.id, model, training, Timeline(model.spec, episodes), episodes)

    finding = world_rules.beats_no_change(world.model, runtime.episodes, runtime.workspace)
    metrics: Document = modelling.score(runtime, world, training) | {"flagged": finding.verdict != "passed"}
    lineage = common.lineage(runtime, cycle, WORLD_MODEL, failure_sets=[])
    version = models.register(draft, WORLD_MODEL, cycle.id, world.to_checkpoint(), metrics, lineage)
    common.promote_first_version(draft, WORLD_MODEL, finding)
    return BaseWorldModelResult(version=version, **metrics, world_model_findings=[asdict(finding)])


@stage
def base_agents(runtime: Runtime, cycle: Cycle, draft: StagedWrites) -> BaseAgentsResult:
    """Trains the first agents in the first world model, and tries them against random play."""
    common.complete_cycle(draft, cycle)
    if runtime.why_no_agents:
        return BaseAgentsResult(skipped=runtime.why_no_agents)
    version = models.numbered(
        runtime.workspace, WORLD_MODEL, BaseWorldModelResult.of(runtime.workspace, cycle.id).version
    )
    world, steps = runtime.world(version), runtime.config.agents.base_steps
    team, metrics = train_agents(runtime, cycle, _first_team(runtime, world.model), version, steps, [])

    match, figures = judging.against_random(runtime, cycle, team, world)
    metrics["flagged"] = match.findings[0].verdict != "passed"
    lineage = common.lineage(runtime, cycle, AGENTS, world_model=version.version)
    number = models.register(draft, AGENTS, cycle.id, team.to_checkpoint(), metrics, lineage)
    common.promote_first_version(draft, AGENTS, match.findings[0])
    return BaseAgentsResult(version=number, **metrics, **figures)


def _first_team(runtime: Runtime, model: SimulationModel) -> Team:
    """Returns untrained agents, of the design that the captures call for."""
    spec, settings, episodes = runtime.spec, runtime.config.agents, runtime.episodes.captures()
    timeline = Timeline(replace(spec, history=1), episodes)
    states, compared = timeline.states(calibration_rows(timeline)), []
    for view in views_of(spec) if model.spec.compared_columns else ():
        numbers = [index for index, column in enumerate(view.role.observations.columns) if not column.classes]
        compared.append(comparable(view(states)[states.alive_BN[:, view.slots]], numbers))
    learner = VALUE_GRADIENTS if settings.learner != PPO and can_differentiate(model, episodes) else PPO
    design = TeamSettings(settings.width, 1.0, learner, *_memory(runtime, model), compared, _NOISE_MEMORY)
    team = Team(spec, design, runtime.seed(0, "policies"))
    team.calibrate(states)
    return team


def _memory(runtime: Runtime, model: SimulationModel) -> tuple[int, bool]:
    """Returns how many steps the agents remember, and whether they keep only their trail.

    They need what the model needs. On a grid a trail also pays, because a small view doesn't show the way round things.
    """
    asked, needed = runtime.config.agents.memory, model.size.memory or 0
    trail = not needed and any(leaves_trail(runtime.spec, role) for role in runtime.spec.roles)
    steps = (TRAIL_STEPS if trail else needed) if asked is None else asked
    return steps, trail and steps > 0
