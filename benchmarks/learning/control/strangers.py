"""A learned world should hold for agents that it has never met. Here those are the champions of another seed."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from benchmarks.learning.control.own_runs import TESTS
from benchmarks.learning.control.tasks import OWN_PLAY, PROWL
from prowl.workspace import models, open_workspace
from world_model.data.episode import episodes_from_parquet
from world_model.scoring import regret

_TOLERANCE = 0.5  # deviations. Nearly every window of a walking robot ends further off than mining's own tolerance.


def miss_reductions(folders: Mapping[tuple[str, str, int], Path]) -> dict[str, float]:
    """Returns for each task by what share mining cut the misses, where both methods and two seeds have finished."""
    kept = {run: folder for run, folder in folders.items() if (folder / TESTS).exists()}
    rates: dict[str, list[list[float]]] = defaultdict(list)
    for task, _, seed in (run for run in kept if run[1] == PROWL and (run[0], OWN_PLAY, run[2]) in kept):
        others = [folder for (name, _, number), folder in kept.items() if name == task and number != seed]
        if played := [episode for folder in others for episode in episodes_from_parquet((folder / TESTS).read_bytes())]:
            pair = []
            for method in (PROWL, OWN_PLAY):
                with open_workspace(kept[task, method, seed]) as workspace:
                    pair.append(models.load_world(workspace, models.find(workspace, "world_model@champion")).model)
            rates[task].append(
                [regret.miss_rate(regret.compare(one, played, units=pair[0]), _TOLERANCE) for one in pair]
            )
    totals = {task: [sum(side) for side in zip(*own, strict=True)] for task, own in rates.items()}
    return {f"{task}/miss_reduction": 1 - mined / plain for task, (mined, plain) in totals.items() if plain}
