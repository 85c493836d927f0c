"""This benchmark plays the champions on new test episodes, beside random play and the base model."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import typer

from benchmarks.common.reports import emit_figures
from benchmarks.common.workspaces import trained
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.training.base_model import train_base
from prowl.workspace import cycles, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import Lineup, Player, RandomPlayer, TeamPlayer
from world_model.data.episode import Episode
from world_model.scoring import regret


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=2, help="Test episodes for each figure.")] = 200,
    longer_base: Annotated[
        int, typer.Option(min=0, metavar="STEPS", help="Also score a base model trained for this many steps.")
    ] = 0,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The champions' return and error, beside random play and the base model."""
    with trained(workspace, preset, overrides) as runtime:
        figures = measure(runtime, episodes, longer_base)
    emit_figures("learning", figures, as_json)


def measure(runtime: Runtime, count: int, longer_base: int) -> dict[str, float]:
    """Returns are per agent. With several teams, each also plays against random opponents.

    With `longer_base`, the base model is trained again for that many steps, to show whether it had converged.
    """
    spec, cycle = runtime.spec, cycles.completed(runtime.workspace)
    agents, world = champion(runtime, AGENTS), champion(runtime, WORLD_MODEL)
    trained, random = TeamPlayer(runtime.team(agents)), RandomPlayer(spec)

    def play(player: Player) -> list[Episode]:
        return play_tests(runtime, cycle, player, count, "benchmark")

    own, by_chance = play(trained), play(random)
    error, base_error = (
        regret.mean_error(regret.compare(runtime.world(version).model, own))
        for version in (world, models.numbered(runtime.workspace, WORLD_MODEL, 1))
    )
    figures = {
        "real_steps": ledger.spent(runtime.workspace),
        "agents_version": agents.version,
        "world_model_version": world.version,
        "error": error,
        "base_error": base_error,
        "error_ratio": error / base_error if base_error else 1.0,
    }
    if longer_base:
        figures["longer_base_error"] = regret.mean_error(regret.compare(train_base(runtime, longer_base)[0], own))
    for team, slots in spec.teams.items():
        prefix = f"{team}_" if len(spec.teams) > 1 else ""
        figures |= mean_and_error(f"{prefix}return", own, slots) | mean_and_error(
            f"{prefix}random_return", by_chance, slots
        )
        if prefix:
            figures |= mean_and_error(
                f"{prefix}return_against_random", play(Lineup(spec, slots, trained, random)), slots
            )
    return figures


def mean_and_error(name: str, episodes: Sequence[Episode], slots: Sequence[int] | None = None) -> dict[str, float]:
    returns = np.array([episode.mean_return(slots) for episode in episodes])
    return {name: float(returns.mean()), f"{name}_standard_error": float(returns.std(ddof=1) / np.sqrt(len(returns)))}
