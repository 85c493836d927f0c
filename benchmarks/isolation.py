"""This benchmark measures what `world.python` adds to a step of the reference."""

import sys
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import typer

from benchmarks.common.reports import emit_figures
from prowl.cli.options import JsonOption
from prowl.config.world import WorldConfig
from prowl.worlds.playing.players import RandomPlayer
from prowl.worlds.reference.reference import open_reference

_WORLDS = {"one_agent": "CartPole-v1", "two_agents": "classic/rps-v2"}


def command(
    steps: Annotated[int, typer.Option(min=10, help="Steps to time in each way.")] = 3000,
    python: Annotated[str, typer.Option(help="The simulators' Python.")] = sys.executable,
    as_json: JsonOption = False,
) -> None:
    """What a step costs in Prowl's own process and in another, in milliseconds.

    On a busy machine the median time holds the wait for a core, so the processes' own CPU time is given too.
    """
    figures: dict[str, float] = {}
    for label, name in _WORLDS.items():
        (own, own_cpu), (apart, cpu) = (step_ms(WorldConfig(name, python=chosen), steps) for chosen in (None, python))
        figures |= {f"{label}_step_ms": own, f"{label}_added_ms": apart - own, f"{label}_added_cpu_ms": cpu - own_cpu}
    emit_figures("isolation", figures, as_json)


def step_ms(config: WorldConfig, steps: int) -> tuple[float, float]:
    """Returns the median time of a step, and the mean CPU time of a step with its share of the resets."""
    seconds = []
    with open_reference(config, Path.cwd()) as reference:
        player, frame = RandomPlayer(reference.spec), reference.reset(0)
        player.begin(0)
        cpu_before = _cpu_s()
        for seed in range(steps):
            actions = player.act(frame if frame.observations else reference.reset(seed))
            started = time.perf_counter()
            frame = reference.step(actions, lambda: None).frame
            seconds.append(time.perf_counter() - started)
        return 1000 * float(np.median(seconds)), 1000 * (_cpu_s() - cpu_before) / steps


def _cpu_s() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
