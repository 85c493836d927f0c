"""This module sums up the curves of many runs."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from benchmarks.learning.arms import interval
from benchmarks.learning.control.curves import POINTS, Point
from benchmarks.learning.control.tasks import APART, DEEPMIND_CONTROL, HARD_TO_EXPLORE, OWN_PLAY, PROWL, TASKS

Runs = dict[tuple[str, str, int], list[Point]]  # by task, method and seed


def figures(points: Sequence[Point]) -> dict[str, float]:
    """Each run's last point, averaged over seeds. `mean_return` is over the DeepMind Control tasks, if any ran."""
    runs: Runs = defaultdict(list)
    for point in points:
        runs[point.task, point.method, point.seed].append(point)
    values: dict[str, list[float]] = defaultdict(list)
    for (task, method, _), (*_, last) in runs.items():
        name = task if method == PROWL else f"{task}/{method}"
        own = {key: getattr(last, key) for key in ("imagined_return", "terminated", "cpu_seconds", "trip_delay")}
        for figure, value in ({"return": last.mean_return} | own | _choice(last)).items():
            values[f"{name}/{figure}"] += [] if value is None else [value]
    found = {name: fmean(own) for name, own in values.items() if own}
    ran = list(dict.fromkeys(task for task, method, _ in runs if method == PROWL))
    counted = [task.name for task in DEEPMIND_CONTROL if task.name in ran] or ran
    overall = {"mean_return": fmean(found[f"{task}/return"] for task in counted)} if counted else {}
    return overall | found | _mining_gains(runs)


def _choice(last: Point) -> dict[str, float]:
    """`champion_shortfall` is how far the champion lies from the best of the last ten versions, toward random play."""
    if not last.last_versions or last.champion_score is None or last.random_score is None:
        return {}
    scores = list(map(float, last.last_versions.split()))
    best = min(scores) if last.trip_delay else max(scores)
    shortfall = (best - last.champion_score) / (best - last.random_score) if best != last.random_score else 0.0
    return {"champion_shortfall": max(0.0, shortfall), "last_six": fmean(scores[-6:])}


def _mining_gains(runs: Runs) -> dict[str, float]:
    """Compares the areas under the curves of Prowl and of own play, seed by seed, in units of the best known return."""
    gains: dict[str, list[float]] = defaultdict(list)
    for (task, method, seed), own in runs.items():
        if method == PROWL and (other := runs.get((task, OWN_PLAY, seed))) and (best := (TASKS | APART)[task].best):
            gain = (sum(point.mean_return for point in own) - sum(point.mean_return for point in other)) / POINTS / best
            gains[f"{task}/area_gain"].append(gain)
            gains["area_gain"] += [gain] if task in HARD_TO_EXPLORE else []
    found = {name: fmean(own) for name, own in gains.items() if own}
    if len(gains["area_gain"]) > 1:
        found["area_gain_margin"] = interval(gains["area_gain"])["margin"]
    return found
