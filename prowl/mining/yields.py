"""What the adversary found for its real steps, beside the screens."""

from collections.abc import Container, Sequence

import numpy as np

from infra.registry.tables import Document
from prowl.config.schema import Config
from prowl.mining.suspects import ADVERSARY
from world_model.regret import Comparison


def adversary_report(config: Config, kl: float, replays: Sequence[Comparison], failed: Container[int]) -> Document:
    """A yield is failures for each 1,000 real steps.

    The adversary is thrashing when it has left ordinary play far behind, or has left it and gained no regret by that.
    """
    own, others = ([each for each in replays if (each.predicted.source == ADVERSARY) == its] for its in (True, False))

    def per_thousand(group: Sequence[Comparison]) -> float | None:
        steps = sum(len(each.predicted) for each in group)
        return 1000 * sum(each.predicted.id in failed for each in group) / steps if steps else None

    fruitless = bool(own and others) and np.mean([each.regret for each in own]) <= np.mean(
        [each.regret for each in others]
    )
    most = config.adversary.max_kl
    return {
        "kl": kl,
        "yield": per_thousand(own),
        "screens_yield": per_thousand(others),
        "thrashing": bool(kl > most or (fruitless and kl > most / 4)),
    }
