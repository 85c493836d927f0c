"""Prowl's run of a task, exactly as `prowl run` makes it, and the curve of its champions."""

import json
from dataclasses import replace

from benchmarks.learning.control import curves
from benchmarks.learning.control.curves import Point
from benchmarks.learning.control.tasks import PROWL, Task
from infra.files import write_atomically
from prowl.operations import running
from prowl.stages import common
from prowl.stages.report import play_tests
from prowl.stages.runtime import Runtime
from prowl.workspace import budget, ledger, models
from prowl.workspace.models import AGENTS, WORLD_MODEL
from prowl.worlds.playing.players import TeamPlayer


def curve(runtime: Runtime, task: Task, seed: int) -> list[Point]:
    """Each point tests the champion as it stood when that part of the budget was spent."""
    log = _train(runtime)
    points = []
    for point in range(1, curves.POINTS + 1):
        reached = [row for row in log if row["real_steps"] <= budget.total(runtime.config) * point / curves.POINTS]
        if not reached:
            continue
        team = runtime.team(models.numbered(runtime.workspace, AGENTS, reached[-1]["champion"]))
        played = play_tests(runtime, 0, TeamPlayer(team), curves.episodes_at(task, point), "control")
        points.append(Point.of((task, PROWL, seed), reached[-1]["real_steps"], reached[-1]["cpu_seconds"], played))
    model = runtime.world(common.champion(runtime, WORLD_MODEL)).model
    (imagined,) = common.imagined_returns(model, team, played, runtime.spec.max_steps, seed).values()
    return [*points[:-1], replace(points[-1], imagined_return=round(imagined, 2))]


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
