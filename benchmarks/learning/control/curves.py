"""Learning curves, and the CSV files that hold them."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np
import psutil
from pydantic import TypeAdapter

from benchmarks.learning.control.tasks import DEEPMIND_CONTROL, PROWL, Task
from infra.files import write_atomically
from world_model.data.episode import Episode

POINTS = 5  # on a curve, evenly spread over the budget


@dataclass(frozen=True)
class Point:
    """What a run's agents score on test episodes after so many real steps."""

    task: str
    method: str
    seed: int
    real_steps: int
    cpu_seconds: float
    episodes: int
    mean_return: float
    standard_error: float
    terminated: float  # the share of episodes that ended before their time: a crash, or a fall
    imagined_return: float | None = None  # the same agents' return in the champion world, from the same starts

    @staticmethod
    def of(run: tuple[Task, str, int], real_steps: int, cpu_seconds: float, played: Sequence[Episode]) -> "Point":
        (task, method, seed), returns = run, np.array([episode.mean_return() for episode in played])
        ended = np.mean([episode.terminated.any() for episode in played])
        scores = (returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns)), ended)
        mean, error, share = (round(float(score), 2) for score in scores)
        return Point(task.name, method, seed, real_steps, round(cpu_seconds), len(played), mean, error, share)


def episodes_at(task: Task, point: int) -> int:
    """How many test episodes a point of a curve gets. Points count from 1."""
    return task.episodes if point == POINTS else max(3, task.episodes // 4)


def cpu_seconds() -> float:
    """The processor time of this process and of all that it has started, which includes Ray and MinIO."""
    own, total = psutil.Process(), 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def write(file: Path, points: Sequence[Point]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[field.name for field in fields(Point)], *map(astuple, points)])
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, text.getvalue().encode())


def read(file: Path) -> list[Point]:
    rows = [
        {key: value for key, value in row.items() if value} for row in csv.DictReader(file.read_text().splitlines())
    ]
    return TypeAdapter(list[Point]).validate_python(rows)


def figures(points: Sequence[Point]) -> dict[str, float]:
    """Each run's last point, averaged over seeds. `mean_return` is over the DeepMind Control tasks, if any ran."""
    finals: dict[tuple[str, str], list[Point]] = defaultdict(list)
    for point in {(point.task, point.method, point.seed): point for point in points}.values():
        finals[point.task, point.method].append(point)
    found = {}
    for (task, method), runs in finals.items():
        name = task if method == PROWL else f"{task}/{method}"
        for figure in ("mean_return", "imagined_return", "terminated", "cpu_seconds"):
            if values := [value for run in runs if (value := getattr(run, figure)) is not None]:
                found[f"{name}/{figure.removeprefix('mean_')}"] = float(np.mean(values))
    own = [task for task, method in finals if method == PROWL]
    counted = [task.name for task in DEEPMIND_CONTROL if task.name in own] or own
    overall = {"mean_return": float(np.mean([found[f"{task}/return"] for task in counted]))} if counted else {}
    return overall | found
