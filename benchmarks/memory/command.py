"""This benchmark asks whether the model and the agents can carry a cue until it matters."""

from typing import Annotated

import numpy as np
import typer

from benchmarks.common.reports import emit_figures
from benchmarks.common.workspaces import scratch
from prowl.cli.options import JsonOption, Overrides, PresetOption
from prowl.stages import sequence
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import RandomPlayer, TeamPlayer
from world_model.scoring import regret

_CUE = ["world.name=benchmarks.memory.cue:Cue", "store.url=folder", "budget.real_steps=3000", "cycles=2"]


def command(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for the model, and for the agents.")] = 200,
    as_json: JsonOption = False,
) -> None:
    """Whether the model and the agents use a cue from 10 steps before. It uses a scratch workspace."""
    with scratch(preset, [*_CUE, *(overrides or [])]) as (runtime, _):
        sequence.run_all(runtime)
        figures = measure(runtime, episodes)
    emit_figures("memory", figures, as_json)


def measure(runtime: Runtime, count: int) -> dict[str, float]:
    """The model is given only the first state and the actions of random episodes, and predicts what each one pays."""
    cycle = cycles.completed(runtime.workspace)
    model, team = runtime.world(champion(runtime, WORLD_MODEL)).model, runtime.team(champion(runtime, AGENTS))
    random = play_tests(runtime, cycle, RandomPlayer(runtime.spec), count, "memory, random")
    imagined = [comparison.predicted for comparison in regret.compare(model, random, horizon=max(map(len, random)))]
    own = play_tests(runtime, cycle, TeamPlayer(team), count, "memory, agents")
    real, predicted, earned = (np.array([one.rewards.sum() for one in played]) for played in (random, imagined, own))
    return {
        "real_steps": ledger.spent(runtime.workspace),
        "model_memory": model.size.memory or 0,
        "agents_memory": team.settings.memory,
        "outcome_right": float(np.mean(np.sign(predicted) == np.sign(real))),
        "outcome_error": float(np.abs(predicted - real).mean()),
        "agents_right": float(np.mean(earned > 0)),
        "agents_return": float(earned.mean()),
    }
