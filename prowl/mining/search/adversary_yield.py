"""This module compares what the adversary found for its real steps with what the screens found."""

from collections.abc import Container, Sequence

import numpy as np

from infra.registry.tables import Document
from prowl.config.schema import Config
from prowl.mining.search.suspects import ADVERSARY
from world_model.scoring.regret import Comparison


def adversary_report(config: Config, kl: float, replays: Sequence[Comparison], failed: Container[int]) -> Document:
    """Reports both yields, which are failures for each 1,000 real steps, and whether the adversary is thrashing.

    The adversary is thrashing when it has left ordinary play far behind, or has left it and gained no regret by that.
    """
    own, others = (
        [replay for replay in replays if (replay.predicted.source == ADVERSARY) == its] for its in (True, False)
    )

    def per_thousand(group: Sequence[Comparison]) -> float | None:
        steps = sum(len(replay.predicted) for replay in group)
        return 1000 * sum(replay.predicted.id in failed for replay in group) / steps if steps else None

    fruitless = bool(own and others) and np.mean([replay.regret for replay in own]) <= np.mean(
        [replay.regret for replay in others]
    )
    most = config.adversary.max_kl
    return {
        "kl": kl,
        "yield": per_thousand(own),
        "screens_yield": per_thousand(others),
        "thrashing": bool(kl > most or (fruitless and kl > most / 4)),
    }
