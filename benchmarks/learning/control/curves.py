"""Learning curves, and the CSV files that hold them."""

import csv
import io
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np
import psutil
from pydantic import TypeAdapter

from benchmarks.learning.control.tasks import Task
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
    verdict: str | None = None  # on the learned world, as `prowl report` gives it
    trip_delay: float | None = None  # in seconds. For traffic, the scores below are this too.
    last_versions: str | None = None  # the scores of the last ten versions, oldest first
    champion_score: float | None = None  # on the same episodes
    random_score: float | None = None

    @staticmethod
    def of(run: tuple[Task, str, int], real_steps: int, cpu_seconds: float, played: Sequence[Episode]) -> "Point":
        (task, method, seed), returns = run, np.array([episode.mean_return() for episode in played])
        ended = np.mean([episode.terminated.any() for episode in played])
        scores = (returns.mean(), returns.std() / np.sqrt(max(1, len(returns) - 1)), ended)
        mean, error, share = (round(float(score), 3) for score in scores)
        return Point(task.name, method, seed, real_steps, round(cpu_seconds), len(played), mean, error, share)


def episodes_at(task: Task, point: int) -> int:
    """How many test episodes a point of a curve gets. Points count from 1."""
    return task.episodes if point == POINTS else max(1, math.ceil(task.episodes / 4))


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
    if not file.exists():
        return []
    rows = [
        {key: value for key, value in row.items() if value} for row in csv.DictReader(file.read_text().splitlines())
    ]
    return TypeAdapter(list[Point]).validate_python(rows)
