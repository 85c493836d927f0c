"""This module reads off the data what sort of failure an episode is, and where it happened."""

import numpy as np

from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

_TOUCHING = 0.3  # of the usual distance between entities
_ADJACENT = 1.5  # cells


def place(spec: WorldSpec, episode: Episode, step: int, slot: int) -> tuple[float, float] | None:
    """Returns the first two coordinates of an entity, if the world has positions."""
    if len(spec.position_columns) < 2:
        return None
    x, y = episode.values[
        step, slot if episode.alive[step, slot] else spec.owners[slot], spec.position_columns[:2]
    ].tolist()
    return x, y


def kind_of_failure(spec: WorldSpec, episode: Episode, step: int, slot: int, property_name: str) -> str:
    """Names the kind of entity and the property that went wrong after `step`, and what the entity was near."""
    name = f"{spec.entities[slot].kind} {property_name}"
    if not spec.position or not episode.alive[step, slot]:
        return name
    positions = episode.values[..., spec.position_columns]
    gaps = np.linalg.norm(positions[step] - positions[step, slot], axis=-1)
    gaps[~episode.alive[step]] = gaps[slot] = np.inf
    if gaps.min() <= (_ADJACENT if spec.grid else _TOUCHING * _spacing(positions[0][episode.alive[0]])):
        return f"{name}, near {spec.entities[int(gaps.argmin())].kind}"
    if spec.grid:
        x, y = np.clip(positions[step, slot].astype(int), 0, np.array(episode.tiles.shape) - 1)
        return f"{name}, alone on {spec.grid.tiles[episode.tiles[x, y]]}"
    return f"{name}, alone"


def wrong_status(real: Episode, step: int, slot: int) -> str:
    """Names the mistake of a prediction that has an entity's status wrong after `step`."""
    before, after = real.alive[step : step + 2, slot]
    return f"{'invented' if before == after else 'missed'} {'ending' if before else 'appearance'}"


def wrong_ending(real: Episode, predicted: Episode) -> str:
    """Returns "missed" if the prediction lacks a real termination, "invented" if it only adds one, and otherwise ""."""
    if (real.terminated & ~predicted.terminated).any():
        return "missed"
    return "invented" if (predicted.terminated & ~real.terminated).any() else ""


def _spacing(positions: np.ndarray) -> float:
    """Returns the median distance between two entities."""
    gaps = np.linalg.norm(positions[:, None] - positions, axis=-1)
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 0.0
