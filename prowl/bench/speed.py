"""This benchmark times the learned world against the reference, and shows where the workspace's cycles spent their
time.
"""

import time
from collections import Counter
from collections.abc import Callable

import torch

from agents.imagination import Imagination
from prowl.operations.status import status
from prowl.stages.common import champion
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import cycles, ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.players import TeamPlayer, by_agent
from world_model import regret
from world_model.episode import Episode
from world_model.model import SimulationModel
from world_model.threads import one_thread
from world_model.timeline import Timeline

WORLDS = 256
_EPISODES = 20


def measure(runtime: Runtime, seconds: float) -> dict[str, float]:
    """Both sides replay the champion agents' test episodes on one thread, and make every observation."""
    model, team = runtime.world(champion(runtime, WORLD_MODEL)).model, runtime.team(champion(runtime, AGENTS))
    episodes = play_tests(runtime, cycles.completed(runtime.workspace), TeamPlayer(team), _EPISODES, "speed")
    with one_thread(), ledger.metered(runtime.workspace, cycles.BASE, ledger.TEST, None) as meter:
        imagined = _rate(runtime, "the learned world", lambda _: _imagine(model, episodes), seconds)
        real = _rate(
            runtime, "the reference", lambda turn: _replay(runtime, episodes[turn % _EPISODES], meter), seconds
        )
    figures = {
        "speedup": imagined / real,
        "imagined_steps_per_s": imagined,
        "real_steps_per_s": real,
        "error": regret.mean_error(regret.compare(model, episodes)),
    }
    spent: Counter[str] = Counter()
    for cycle in status(runtime.workspace)["cycles"]:
        spent.update({stage: took for stage, took in cycle["seconds"].items() if stage != "test_report"})
    return figures | {f"share_of_cycle_{stage}": took / spent.total() for stage, took in spent.items()}


def _rate(runtime: Runtime, side: str, run: Callable[[int], tuple[int, float]], seconds: float) -> float:
    """`run` returns the joint steps that it took, and the seconds spent in them. Its first turn warms up."""
    run(0)
    turn, steps, elapsed = 0, 0, 0.0
    while elapsed < seconds:
        runtime.progress(f"Seconds of {side}", int(elapsed), round(seconds))
        taken, took = run(turn := turn + 1)
        steps, elapsed = steps + taken, elapsed + took
    return steps / elapsed


def _imagine(model: SimulationModel, episodes: list[Episode]) -> tuple[int, float]:
    timeline, imagination, generator = Timeline(model.spec, episodes), Imagination(model), torch.Generator()
    real = timeline.windows(timeline.firsts[torch.arange(WORLDS) % len(episodes)], min(map(len, episodes)))
    state, started = real.start, time.perf_counter()
    for actions_BPA in real.actions_BTPA.unbind(1):
        state = imagination.server.step(state, actions_BPA, generator).state
        for view in imagination.views:
            view(state)
    return real.valid_BT.numel(), time.perf_counter() - started


def _replay(runtime: Runtime, episode: Episode, meter: ledger.Meter) -> tuple[int, float]:
    """Times the simulator's own `step` and nothing of Prowl's."""
    env, spec, steps, elapsed = runtime.reference.env, runtime.spec, 0, 0.0
    runtime.reference.reset(episode.seed)
    while env.agents and steps < len(episode):
        actions = by_agent(spec, episode.actions[steps], env.agents)
        meter.count()
        with runtime.reference.blamed("step"):
            started = time.perf_counter()
            env.step(actions)
            steps, elapsed = steps + 1, elapsed + time.perf_counter() - started
    return steps, elapsed
