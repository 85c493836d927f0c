"""One workspace with three of Pendulum's gravities, against three workspaces with a third of its real steps each."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from agents.team import Team
from infra.files import write_atomically
from prowl.bench.arms import Opener
from prowl.bench.control.curves import cpu_seconds
from prowl.stages import common
from prowl.stages.runtime import Runtime
from prowl.stages.sequence import run_all
from prowl.workspace import ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import Player, RandomPlayer, TeamPlayer
from prowl.worlds.playing.recording import record
from prowl.worlds.playing.sticky import StickyPlayer
from prowl.worlds.reference.reference import open_reference
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring import regret

TRAINED, BETWEEN = (5.0, 10.0, 15.0), (7.5, 12.5)
_WORLD = ("world.name=Pendulum-v1", "test.episodes=0")
_PLAY = ("agents", "random")


@dataclass(frozen=True)
class _Trained:
    """These are a workspace's champions, and what they cost."""

    model: SimulationModel
    team: Team
    real_steps: int
    cpu_seconds: float


def measure(folder: Path, opener: Opener, seed: int, real_steps: int, episodes: int) -> dict[str, float]:
    """Trains the four workspaces, and tests them at each gravity. Between two, the better separate one stands in."""
    separate: dict[float, _Trained] = {}
    for gravity in TRAINED:
        settings = (f"world.kwargs.g={gravity}", f"budget.real_steps={real_steps // len(TRAINED)}", f"seed={seed}")
        with opener(folder / f"g{gravity:g}-{seed}", [*_WORLD, *settings]) as runtime:
            separate[gravity] = _train(runtime)
    listed = f"world.variants={[{'g': gravity} for gravity in TRAINED]}"
    with opener(
        folder / f"shared-{seed}", [*_WORLD, listed, f"budget.real_steps={real_steps}", f"seed={seed}"]
    ) as runtime:
        shared, figures = _train(runtime), dict[str, float]()
        for gravity in sorted((*TRAINED, *BETWEEN)):
            gap = min(abs(own - gravity) for own in TRAINED)
            nearest = [trained for own, trained in separate.items() if abs(own - gravity) == gap]
            found = _test(runtime, gravity, shared, nearest, episodes)
            figures |= {f"g={gravity:g}/{name}": figure for name, figure in found.items()}

    def mean(name: str, gravities: Sequence[float] = TRAINED) -> float:
        return float(np.mean([figures[f"g={gravity:g}/{name}"] for gravity in gravities]))

    for play in _PLAY:
        worst = max(mean(f"shared_error_on_{play}", [gravity]) for gravity in BETWEEN)
        figures[f"between_ratio_on_{play}"] = worst / mean(f"shared_error_on_{play}")
    for arm, trained in (("shared", [shared]), ("separate", list(separate.values()))):
        figures |= {
            f"{arm}_{name}": mean(f"{arm}_{name}") for name in ("return", *(f"error_on_{play}" for play in _PLAY))
        }
        figures[f"{arm}_real_steps"] = sum(own.real_steps for own in trained)
        figures[f"{arm}_cpu_minutes"] = sum(own.cpu_seconds for own in trained) / 60
    return figures


def _train(runtime: Runtime) -> _Trained:
    """Finishes the run. If that was interrupted, its CPU time leaves out the earlier part."""
    started, file = cpu_seconds(), runtime.workspace.path / "cpu_seconds.json"
    run_all(runtime)
    if not file.exists():
        write_atomically(file, json.dumps(cpu_seconds() - started).encode())
    world, team = runtime.world(common.champion(runtime, WORLD_MODEL)), runtime.team(common.champion(runtime, AGENTS))
    return _Trained(world.model, team, ledger.spent(runtime.workspace), json.loads(file.read_bytes()))


def _test(
    runtime: Runtime, gravity: float, shared: _Trained, nearest: Sequence[_Trained], count: int
) -> dict[str, float]:
    """Every team plays the same starts, and every model is scored on all of those episodes, in the same units."""
    world, task = replace(runtime.config.world, variants={}, kwargs={"g": gravity}), f"Test episodes at g={gravity:g}"
    with (
        open_reference(world, runtime.reference.folder) as reference,
        ledger.metered(runtime.workspace, 0, ledger.TEST, None) as meter,
    ):
        spec, played = reference.spec, list[list[Episode]]()
        players: list[Player] = [TeamPlayer(own.team) for own in (shared, *nearest)]
        for player in (*players, StickyPlayer(spec, RandomPlayer(spec))):
            runtime.progress(task, len(played), len(players) + 1)
            seeds = (runtime.seed(0, "variants", index) for index in range(count))
            played.append([record(reference, player, seed, spec.max_steps, meter.count) for seed in seeds])
    *by_teams, at_random = played
    returns = [float(np.mean([episode.mean_return() for episode in own])) for own in by_teams]
    figures = {"shared_return": returns[0], "separate_return": max(returns[1:])}
    for play, episodes in zip(_PLAY, ([episode for own in by_teams for episode in own], at_random), strict=True):
        told = [replace(one, values=np.insert(one.values, one.values.shape[-1], gravity, -1)) for one in episodes]
        figures[f"shared_error_on_{play}"] = regret.mean_error(regret.compare(shared.model, told))
        figures[f"separate_error_on_{play}"] = min(_error(own.model, episodes, shared.model) for own in nearest)
    return figures


def _error(model: SimulationModel, episodes: Sequence[Episode], shared: SimulationModel) -> float:
    """Measures a model that has no column for gravity in the standard deviations of the one that has."""
    units = copy.deepcopy(model)
    units.encoder.std = shared.encoder.std[:-1]
    return regret.mean_error(regret.compare(model, episodes, units=units))
