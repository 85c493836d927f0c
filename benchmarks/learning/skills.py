"""This benchmark shows what agents that trained only in the learned world can do in the arena itself."""

import math
from typing import Annotated, Any

import numpy as np
import typer

from agents import league
from benchmarks.common.reports import emit_figures
from benchmarks.common.workspaces import trained
from benchmarks.learning import scenarios
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.errors import ProwlError
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import AGENTS
from prowl.worlds.playing.players import Lineup, Player, RandomPlayer, ScriptedPlayer, TeamPlayer

_FIRST_TRIAL = 1000  # lower numbers are for trying out settings


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials of a scenario, or of 3 unseen dead ends.")] = 48,
    matches: Annotated[int, typer.Option(min=1, help="Matches of the last league member against the first.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The agents in fixed arena scenarios, beside random and scripted players."""
    with trained(workspace, preset, overrides, needs_arena=True) as runtime:
        figures = measure(runtime, trials, matches)
    emit_figures("skills", figures, as_json)


def measure(runtime: Runtime, trials: int, matches: int) -> dict[str, float]:
    """The scenarios are played by the champion. The matches are the last league member's against the first."""
    reference, cycle, agents = runtime.reference, cycles.completed(runtime.workspace), champion(runtime, AGENTS)
    if not {name for names in scenarios.CAST.values() for name in names} <= set(reference.env.roster):
        raise ProwlError("The scenarios need an arena with at least 3 brutes: world.kwargs.monsters=5 or more.")
    players: dict[str, Player] = {
        "": TeamPlayer(runtime.team(agents)),
        "random_": RandomPlayer(runtime.spec),
        "scripted_": ScriptedPlayer(reference, skill=1.0),
    }
    figures: dict[str, float] = {"agents_version": agents.version}
    skills = {name: [scenario] for name, scenario in scenarios.SCENARIOS.items()}
    skills["unstuck_unseen"] = list(scenarios.HELD_OUT.values())
    with ledger.metered(runtime.workspace, cycle, ledger.TEST, None) as meter:
        for name, maps in skills.items():
            numbers = range(_FIRST_TRIAL, _FIRST_TRIAL + math.ceil(trials / min(len(maps), 3)))
            for prefix, player in players.items():
                runtime.progress("Scenarios played", len(figures) - 1, len(players) * len(skills))
                outcomes = [_trial(runtime, scenario, player, trial, meter) for scenario in maps for trial in numbers]
                figures[prefix + name] = float(np.mean(outcomes))

    last, first = (
        TeamPlayer(runtime.team(models.find(runtime.workspace, f"{AGENTS}@{tag}"))) for tag in ("latest", "v1")
    )
    for name, rival in (("last_beats_first", first), ("last_beats_scripted", ScriptedPlayer(reference))):
        games = {
            seats: play_tests(runtime, cycle, Lineup(runtime.spec, seats, last, rival), matches, name)
            for seats in league.seatings(runtime.spec)
        }
        returns = {
            seats: np.stack([episode.rewards.sum(0) for episode in episodes]) for seats, episodes in games.items()
        }
        figures[name] = float(np.mean(league.margins(runtime.spec, returns) > 0))
    return figures


def _trial(runtime: Runtime, scenario: scenarios.Scenario, player: Player, trial: int, meter: ledger.Meter) -> bool:
    reference = runtime.reference
    board = scenarios.stage(scenario, reference.env.roster, len(reference.env.board.tiles), trial)
    frame = reference.reset(trial, {"snapshot": board})
    player.begin(trial)
    while frame.observations and reference.env.board.step < scenarios.STEPS:
        own = player.act(frame)[scenarios.SUBJECT]
        actions: dict[Any, int] = scenarios.extras_actions(scenario, reference.env.board) | {scenarios.SUBJECT: own}
        frame = reference.step(actions, meter.count).frame
        if scenarios.achieved(scenario, reference.env.board):
            return True
    return False
