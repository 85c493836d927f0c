"""This benchmark measures how right the champion world model is about the arena, on maps that it has never seen."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from agents.imagination import Imagination
from agents.team import Team
from prowl.bench import arena_steps, withheld
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import ScriptedPlayer, TeamPlayer
from prowl.worlds.reference.reference import first_states, open_reference
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.simulation import invariants
from world_model.simulation.checkpoint import LearnedWorld, load_model, pack
from world_model.simulation.server import WorldServer

HORIZONS = (1, 10, 50)
_CHUNK = 100
_SCALES = {20: {"heroes": 4, "monsters": 16}, 100: {"heroes": 20, "monsters": 80}}


def measure(runtime: Runtime, count: int, long_steps: int) -> dict[str, float]:
    """Half of the episodes are scripted, and half are the champion agents' own."""
    cycle, version = cycles.completed(runtime.workspace), champion(runtime, WORLD_MODEL)
    world, team = runtime.world(version), runtime.team(champion(runtime, AGENTS))
    episodes = [
        *play_tests(runtime, cycle, ScriptedPlayer(runtime.reference), count - count // 2, "fidelity, scripted"),
        *play_tests(runtime, cycle, TeamPlayer(team), count // 2, "fidelity, agents"),
    ]
    figures = {"world_model_version": version.version, **_accuracy(runtime, world.model, episodes)}
    figures |= _long_run(runtime, world, team, long_steps)
    figures |= _scaling(runtime, world.model)
    return figures | withheld.measure(runtime, cycle)


def _accuracy(runtime: Runtime, model: SimulationModel, episodes: Sequence[Episode]) -> dict[str, float]:
    spec = model.spec
    figures: dict[str, float] = {}
    for prefix in ("", "baseline_"):
        for horizon in HORIZONS:
            runtime.progress(
                f"Horizons scored for the {'baseline' if prefix else 'model'}", HORIZONS.index(horizon), len(HORIZONS)
            )
            if prefix:
                predicted = [arena_steps.ignoring_interactions(spec, episode, horizon) for episode in episodes]
            else:
                predicted = [comparison.predicted for comparison in regret.compare(model, episodes, horizon)]
            found = arena_steps.one_step_scores(spec, episodes, predicted) if horizon == 1 else {}
            found[f"error_{horizon}"] = arena_steps.position_error(spec, episodes, predicted, horizon)
            figures |= {prefix + name: value for name, value in found.items()}
    return figures


def _long_run(runtime: Runtime, world: LearnedWorld, team: Team, steps: int) -> dict[str, float]:
    """Steps one world, and never resets it. The world server raises on any prediction that isn't finite."""
    spec, imagination, generator = world.model.spec, Imagination(world.model), torch.Generator().manual_seed(0)
    state, health = (
        first_states(spec, [runtime.reference.reset(runtime.seed(0, "long run"))]),
        spec.span("hero", "health")[0],
    )
    broken = present = finite = 0
    wounds: list[int] = []
    while len(wounds) < steps:
        runtime.progress("Imagined steps of one long episode", len(wounds), steps)
        for step in imagination.play(team.networks, state, min(_CHUNK, steps - len(wounds)), generator).steps:
            wounds.append(int((step.state.values_BNF[..., health] < state.values_BNF[..., health]).sum()))
            state = step.state
            broken, present = broken + int(invariants.broken(spec, state).sum()), present + int(state.alive_BN.sum())
            finite += int(state.values_BNF.isfinite().all())
    tenth = max(1, steps // 10)
    return {
        "long_run_steps": steps,
        "non_finite_steps": steps - finite,
        "invariant_breaks": broken / present,
        "wounds_per_step_first_tenth": float(np.mean(wounds[:tenth])),
        "wounds_per_step_last_tenth": float(np.mean(wounds[-tenth:])),
    }


def _scaling(runtime: Runtime, model: SimulationModel) -> dict[str, float]:
    """Times a step with the same weights in a small and a large arena, for one world and for a batch."""
    figures: dict[str, float] = {}
    for participants, kwargs in _SCALES.items():
        with open_reference(replace(runtime.config.world, kwargs=kwargs), runtime.workspace.path) as reference:
            server = WorldServer(load_model(reference.spec, model.size, pack(model.state_dict())))
            starts = first_states(server.spec, [reference.reset(seed) for seed in range(32)])
        for name, state in (("one", starts[:1]), ("batch", starts)):
            generator, seconds = torch.Generator().manual_seed(0), []
            for _ in range(60):
                actions = torch.randint(10, (len(state), participants, 1), generator=generator).float()
                started = time.perf_counter()
                state = server.step(state, actions, generator).state
                seconds.append(time.perf_counter() - started)
            figures[f"step_ms_{participants}_{name}"] = 1000 * float(np.median(seconds))
    return figures | {
        f"cost_ratio_{name}": figures[f"step_ms_100_{name}"] / figures[f"step_ms_20_{name}"]
        for name in ("one", "batch")
    }
