"""Shortcuts for building the real things at a small size."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import forked
import psutil
import torch

from prowl import load_agents
from prowl.config.reading import read_overrides
from prowl.config.world import WorldConfig
from prowl.stages.runtime import open_runtime
from prowl.training.self_play import league_after
from prowl.workspace import models, open_workspace, preparing
from prowl.worlds.playing.players import fixed_player
from prowl.worlds.playing.recording import record
from prowl.worlds.reference.describing import complete
from prowl.worlds.reference.reference import open_reference
from world_model.data.timeline import Timeline
from world_model.networks.calibration import calibrate
from world_model.settings import FinetuneConfig, ModelSize
from world_model.simulation.checkpoint import LearnedWorld, load_model, new_model, pack
from world_model.simulation.coverage import Coverage
from world_model.training.trainer import TrainingJob, train

SUPPORT = Path(__file__).parent
REPOSITORY = SUPPORT.parent.parent
PROWL = str(Path(sys.executable).with_name("prowl"))
SMALL = ModelSize(width=32, pair_width=16, layers=1)
TINY = [
    "store.url=folder",
    "budget.per_cycle=600",
    "finetune.base_steps=20",
    "finetune.steps=20",
    "agents.base_steps=1000",
    "agents.steps=1000",
    "mining.lookahead=0",  # steering would be a third of such a run
    "test.episodes=2",
]
LIT = [
    *TINY,
    "world.name=lit_world:Lanterns",
    "test.episodes=0",
    "finetune.base_steps=100",
    "renderer={width: 32, latent: 12, base_steps: 400, steps: 20, frames: 800}",
]
FILMED = [
    "world.name=filmed_world:Puck",
    "budget.per_cycle=900",
    "test.episodes=0",
    "renderer={enabled: true, width: 32, base_steps: 300, frame_side: 48}",
]
BOAT = [
    "world.name=varied_worlds:Boat",
    "world.kwargs={current: 0, start: 0}",
    "world.variants={west: {current: -0.3, start: -2}, east: {current: 0.3, start: 2}, rough: {water: rough}}",
    "budget.real_steps=2400",
    "budget.per_cycle=2400",
    "finetune.base_steps=200",
    "finetune.steps=100",
    "test.episodes=6",
    "mining.forgive_chance=false",  # or the waves pass for chance, on so few steps
]


def reference(name, **settings):
    return open_reference(WorldConfig(name=name, **settings), SUPPORT)


def captures(name, count, **settings):
    with reference(name, **settings) as opened:
        _, player = fixed_player(opened)
        episodes = [record(opened, player, seed, 100, lambda: None) for seed in range(count)]
        return complete(opened.spec, episodes), episodes


def learned(spec, episodes, steps, size=SMALL, **settings):
    model = new_model(spec, size, seed=0)
    spec, timeline = model.spec, Timeline(model.spec, episodes)
    calibrate(model, timeline)
    if steps:
        chances, settings = (
            torch.ones(len(timeline.transitions)),
            FinetuneConfig(batch_size=64 * len(spec.entities), **settings),
        )
        job = TrainingJob(spec, size, pack(model.state_dict()), timeline, chances, steps, settings, seed=0)
        model = load_model(spec, size, train(job, torch.device("cpu"), lambda step: None).weights)
    return LearnedWorld(model, timeline.states(timeline.transitions), coverage=Coverage(spec).fit(timeline))


@contextmanager
def runtime(path, *overrides):
    choices = preparing.choose(path, "smoke", read_overrides([*TINY, *overrides]))
    with open_runtime(path, choices, print) as opened:
        yield opened


def league_logits(path, ref):
    with open_workspace(path) as opened:
        members = league_after(models.find(opened, ref))
    networks = {each: load_agents(f"agents@v{each.version}", path).networks[0] for each in members}
    return {member: each.distribution(torch.ones(each.input_width)).tolist() for member, each in networks.items()}


def cycle_job():
    from pipelines.definitions import defs

    return defs.resolve_job_def("cycle")


def environment(workspace, **extra):
    folders = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PROWL_WORKSPACE": str(workspace), "PYTHONPATH": folders} | extra


def prowl(workspace, *arguments, code=0, program=(PROWL,), fresh=False, **extra):
    """Runs the installed command, with `extra` in its environment. It is forked, unless it is to be `fresh`."""
    command, place = [*program, *map(str, arguments)], {"cwd": workspace.parent, "env": environment(workspace, **extra)}
    if fresh:
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True, **place)
    else:
        done = forked.run(command, **place)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def prowl_json(workspace, *arguments, **options):
    return json.loads(prowl(workspace, *arguments, "--json", **options).stdout)


def benchmark(workspace, *arguments, **options):
    return prowl(workspace, *arguments, program=("-m", "benchmarks"), **options)


def benchmark_json(workspace, *arguments, **options):
    return json.loads(benchmark(workspace, *arguments, "--json", **options).stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def survivors(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


@contextmanager
def started(workspace, *arguments, until, has_children=True, **extra):
    """Runs a command up to a line of its output. Afterwards, nothing that it started may be left."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": workspace.parent}
    with subprocess.Popen([PROWL, *arguments], env=environment(workspace, **extra), **options) as process:
        try:
            lines = []
            while not lines or until not in lines[-1]:
                lines.append(process.stdout.readline())
                assert lines[-1], "".join(lines)
            children = psutil.Process(process.pid).children(recursive=True)
            yield process, lines
        finally:
            process.kill()
    assert children or not has_children
    wait_for(lambda: not survivors(children), 30)
