"""The benchmark's figures are means over seeds, and its comparisons are paired by seed."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.learning.arms import interval
from benchmarks.learning.mining.tasks import DEFAULT, OWN_PLAY

Scores = dict[str, float]
FRESH, INHERITED, RANDOM = "fresh", "inherited", "random"
LATEST = "latest_"  # A score whose name begins with this is of the latest agents, and any other is of the champion.
_RETURNS = ("mean_return", f"{LATEST}mean_return")


def figures(seeds: Sequence[Mapping[str, Scores]]) -> dict[str, float]:
    """Sums up one task. A gain is `default` less `uniform`, and a margin is half of a 90% interval.

    `recovered` is the share of the way from random play to the fresh runs' mean return that some agents have come.
    """
    by_seed = {
        (arm, name): np.array([seed[arm][name] for seed in seeds]) for arm, own in seeds[0].items() for name in own
    }
    compared = {f"gain/{name}": by_seed[DEFAULT, name] - by_seed[OWN_PLAY, name] for name in seeds[0][DEFAULT]}
    if FRESH in seeds[0]:
        floor = by_seed[RANDOM, "mean_return"].mean()
        for (arm, name), returns in by_seed.items():
            if name in _RETURNS and arm not in (FRESH, RANDOM) and (span := by_seed[FRESH, name].mean() - floor) > 0:
                compared[f"{arm}/{name.replace('mean_return', 'recovered')}"] = (returns - floor) / span
    found = {f"{arm}/{name}": float(values.mean()) for (arm, name), values in by_seed.items()}
    for name, values in compared.items():
        summary = interval(values.tolist())
        found |= {name: summary["mean"]} | ({} if summary["margin"] is None else {f"{name}_margin": summary["margin"]})
    return found
