"""The miner counts regret without the part that chance decided."""

from collections.abc import Sequence

import numpy as np

from prowl.config.schema import MiningConfig
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.scoring.regret import Comparison


def compare(model: SimulationModel, episodes: Sequence[Episode], settings: MiningConfig) -> list[Comparison]:
    return regret.compare(model, episodes, forgive_chance=settings.forgive_chance)


def mostly_chance(comparison: Comparison, usual: float) -> bool:
    """Says whether luck explains an episode's error.

    Some chance always goes unrecognised, so regret must outweigh whatever is unusual in the episode's chance.
    """
    return comparison.regret < comparison.chance - usual


def usual_chance(comparisons: Sequence[Comparison]) -> float:
    """Returns the chance error that nearly every episode has, which matters in a world that is random all over."""
    return float(np.quantile([comparison.chance for comparison in comparisons], 0.1)) if comparisons else 0.0
