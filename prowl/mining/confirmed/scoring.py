"""The miner counts regret without the part that chance decided."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prowl.config.schema import MiningConfig
from world_model.data.episode import Episode, without_frames
from world_model.networks.model import SimulationModel
from world_model.scoring import regret
from world_model.scoring.regret import Comparison


def compare(model: SimulationModel, episodes: Sequence[Episode], settings: MiningConfig) -> list[Comparison]:
    return regret.compare(model, episodes, forgive_chance=settings.forgive_chance)


def as_exported(episodes: Sequence[Episode], comparisons: Sequence[Comparison]) -> dict[str, list[Episode]]:
    """Returns the "real" episodes, the model's own "predicted" ones, and what was "forgiven" in scoring them.

    A forgiven episode has the value or the reward 1 where the error was put down to chance, and otherwise 0.
    """
    if not (real := without_frames(episodes)):
        return {}
    forgiven = [
        replace(
            episode,
            values=np.pad(comparison.forgiven[..., :-2], ((1, 0), (0, 0), (0, 0))).astype(np.float32),
            rewards=comparison.forgiven[:, : episode.rewards.shape[1], -1].astype(np.float32),
        )
        for episode, comparison in zip(real, comparisons, strict=True)
    ]
    unaided = regret.compare(comparisons[0].model, real)
    return {"real": real, "predicted": [comparison.predicted for comparison in unaided], "forgiven": forgiven}


def mostly_chance(comparison: Comparison, usual: float) -> bool:
    """Says whether luck explains an episode's error.

    Some chance always goes unrecognised, so regret must outweigh whatever is unusual in the episode's chance.
    """
    return comparison.regret < comparison.chance - usual


def usual_chance(comparisons: Sequence[Comparison]) -> float:
    """Returns the chance error that nearly every episode has, which matters in a world that is random all over."""
    return float(np.quantile([comparison.chance for comparison in comparisons], 0.1)) if comparisons else 0.0
