"""Loads the versions that a game is played with, and what the reference says about playing it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from agents.team import Team
from infra.registry.tables import Version
from infra.registry.versions import CHAMPION
from prowl.errors import ProwlError
from prowl.mining.confirmed.column_names import Labels
from prowl.web.play.controls import Pad, pad_for
from prowl.web.play.options import MAX_SEATS, MIN_RATE, USUAL_RATE, PlayOptions
from prowl.workspace import Workspace, cycles, models
from prowl.workspace.models import AGENTS, RENDERER, WORLD_MODEL
from prowl.worlds.adapter import Control
from prowl.worlds.playing import instructions
from prowl.worlds.playing.action_names import named_controls
from prowl.worlds.playing.opening import open_world
from world_model.data.spec import WorldSpec
from world_model.renderer.kinds import AnyRenderer
from world_model.simulation.checkpoint import LearnedWorld

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rules:
    """This is what the reference declares about playing it. The seats are its first participants."""

    pads: list[Pad]  # Each seat has one.
    restores: bool  # This says whether the reference can begin in the middle of play.
    has_frames: bool
    goals: Mapping[str, str] = field(default_factory=dict)  # A seat's goal is a line of text, which may be empty.
    labels: Labels = field(default_factory=dict)
    rate: float = USUAL_RATE  # This is in ticks a second.
    mark: str = ""  # This says how to find oneself in a generated frame.


@dataclass(frozen=True)
class GameModels:
    """A round is played with these models from its start to its end."""

    versions: dict[str, int]
    world: LearnedWorld
    team: Team
    renderer: AnyRenderer | None


def chosen_versions(workspace: Workspace, options: PlayOptions) -> dict[str, Version]:
    if skipped := (cycles.result_of(workspace, cycles.BASE, "base_agents") or {}).get("skipped"):
        raise ProwlError(f"There is no game to play. {skipped}")
    if not models.aliased(workspace, AGENTS, CHAMPION):
        raise ProwlError("Nothing has been trained here yet. `prowl play --train` trains what is missing.")
    agents = models.find(workspace, options.agents)
    if agents.name != AGENTS:
        raise ProwlError(f"--agents takes a version of the agents, and {options.agents} isn't one.")
    renderer = None if options.diagram else models.aliased(workspace, RENDERER, CHAMPION)
    world = models.find(workspace, f"{WORLD_MODEL}@{CHAMPION}")
    return {version.name: version for version in (world, agents, renderer) if version}


def load_models(workspace: Workspace, options: PlayOptions, loaded: GameModels | None = None) -> GameModels:
    """Loads the chosen versions. `loaded` is kept unless a promotion has outdated it."""
    found = chosen_versions(workspace, options)
    numbers = {name: version.version for name, version in found.items()}
    if loaded and loaded.versions == numbers:
        return loaded
    renderer = models.load_renderer(workspace, found[RENDERER]) if RENDERER in found else None
    world, team = models.load_world(workspace, found[WORLD_MODEL]), models.load_team(workspace, found[AGENTS])
    return GameModels(numbers, world, team, renderer)


def load_rules(workspace: Workspace, spec: WorldSpec) -> Rules:
    """The reference is only asked, and closed again. Where it can't be built, the game goes on with plain keys."""
    names = [participant.name for participant in spec.participants[:MAX_SEATS]]
    declared: list[list[Control]] = [[] for _ in names]
    goals: dict[str, str] = {}
    rate, mark = USUAL_RATE, ""
    restores, has_frames = True, False  # If it can't restore states after all, the miner finds that out.
    try:
        with open_world(workspace.path, workspace.config) as reference:
            declared = [reference.controls(name) or named_controls(reference, name) for name in names]
            goals = {str(name): reference.goal(name) or instructions.documented_goal(reference) for name in names}
            rate = min(max(instructions.steps_per_second(reference) or USUAL_RATE, MIN_RATE), USUAL_RATE)
            mark = instructions.own_mark(reference)
            restores, has_frames = reference.restores, bool(reference.camera) or workspace.config.renderer.enabled
    except ProwlError as error:
        _LOG.warning("Playing without the reference's controls. %s", error)
    pads = [pad_for(spec.role_of[name].actions, controls) for name, controls in zip(names, declared, strict=True)]
    return Rules(pads, restores and not spec.clock, has_frames, goals, workspace.plain_config.mining.labels, rate, mark)
