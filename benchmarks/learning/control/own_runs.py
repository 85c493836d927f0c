"""Prowl's run of a task, exactly as `prowl run` makes it, and the curve of its champions."""

import json
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from benchmarks.learning.control import curves, traffic
from benchmarks.learning.control.curves import Point
from benchmarks.learning.control.tasks import TRAFFIC, Task
from infra.files import write_atomically
from prowl.operations import running, trust
from prowl.promotion.imagined import imagined_returns
from prowl.stages import common
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import budget, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import Player, RandomPlayer, TeamPlayer
from world_model.data.episode import Episode, episodes_to_parquet
from world_model.data.timeline import Timeline
from world_model.simulation.checkpoint import load_model, pack

TESTS = "tests.parquet"  # in a run's folder: the champion's last test episodes
_LAST_VERSIONS = 10


class _Tester:
    """Plays each version's test episodes once. Every version gets the same seeds."""

    def __init__(self, runtime: Runtime, task: Task) -> None:
        self._runtime, self._task = runtime, task
        self._played: dict[int, list[tuple[Episode, float]]] = {}

    def __call__(self, version: int, count: int) -> tuple[Sequence[Episode], Sequence[float]]:
        """Returns the episodes and their scores, which are returns but for traffic. Version 0 is random play."""
        runtime, done = self._runtime, self._played.setdefault(version, [])
        player: Player = RandomPlayer(runtime.spec)
        if version:
            player = TeamPlayer(runtime.team(models.numbered(runtime.workspace, AGENTS, version)))
        if self._task.name == TRAFFIC:
            seeds = (runtime.seed(0, "control", index) for index in range(len(done), count))
            done += [traffic.with_trip_delay(runtime, player, seed) for seed in seeds]
        elif len(done) < count:
            episodes = play_tests(runtime, 0, player, count, "control", limit=self._task.test_steps)
            done[:] = [(episode, episode.mean_return()) for episode in episodes]
        return [episode for episode, _ in done[:count]], [score for _, score in done[:count]]


def curve(runtime: Runtime, task: Task, method: str, seed: int) -> list[Point]:
    """Each point tests the champion as it stood when that part of the budget was spent."""
    log, test, points = _train(runtime), _Tester(runtime, task), []
    champion, latest = log[-1]["champion"], models.find(runtime.workspace, f"{AGENTS}@latest").version
    test(champion, task.episodes)
    for point in range(1, curves.POINTS + 1):
        if reached := [row for row in log if row["real_steps"] <= budget.total(runtime.config) * point / curves.POINTS]:
            played, scores = test(reached[-1]["champion"], curves.episodes_at(task, point))
            cost = reached[-1]["real_steps"], reached[-1]["cpu_seconds"]
            points.append(Point.of((task, method, seed), *cost, played))
    write_atomically(runtime.workspace.path / TESTS, episodes_to_parquet(played))
    last = replace(
        points[-1],
        imagined_return=_imagined(runtime, task, played, seed),
        verdict=trust.assess(runtime.workspace)["verdict"],
        trip_delay=round(fmean(scores), 1) if task.name == TRAFFIC else None,
    )
    if count := task.version_episodes:
        versions = [*range(max(1, latest - _LAST_VERSIONS + 1), latest + 1), champion, 0]
        *tens, own, random = (float(f"{fmean(test(version, count)[1]):.4g}") for version in versions)
        last = replace(last, last_versions=" ".join(map(str, tens)), champion_score=own, random_score=random)
    return [*points[:-1], last]


def _imagined(runtime: Runtime, task: Task, played: Sequence[Episode], seed: int) -> float:
    """Returns the champions' return in the learned world, from the starts of their test episodes."""
    model = runtime.world(common.champion(runtime, WORLD_MODEL)).model
    spec = replace(model.spec, max_steps=task.test_steps or model.spec.max_steps)
    timeline, team = Timeline(spec, played), runtime.team(common.champion(runtime, AGENTS))
    model = load_model(spec, model.size, pack(model.state_dict()))
    return round(float(imagined_returns(model, team, timeline.states(timeline.firsts), seed).mean()), 2)


def _train(runtime: Runtime) -> list[dict[str, int]]:
    """Finishes the run, and notes after each cycle what it has cost. A resumed run adds to its notes."""
    file = runtime.workspace.path / "cycles.json"
    log = json.loads(file.read_bytes()) if file.exists() else []
    offset = (log[-1]["cpu_seconds"] if log else 0) - curves.cpu_seconds()

    def note(cycle: int) -> None:
        spent, champion = ledger.spent(runtime.workspace), common.champion(runtime, AGENTS).version
        log.append({"real_steps": spent, "cpu_seconds": round(offset + curves.cpu_seconds()), "champion": champion})
        write_atomically(file, json.dumps(log).encode())

    running.run_cycles(runtime, runtime.tell, note)
    return log
