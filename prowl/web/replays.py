"""Episodes in the form that the page's player takes."""

from dataclasses import asdict
from typing import Any

import numpy as np

from world_model.episode import Episode
from world_model.spec import WorldSpec


def scene(spec: WorldSpec, real: Episode) -> dict[str, Any]:
    return scene_on(spec, real.tiles)


def scene_on(spec: WorldSpec, tiles: np.ndarray) -> dict[str, Any]:
    """What doesn't change during an episode."""
    has, dynamic = spec.column_mask(), spec.column_mask(dynamic=True)
    entities = []
    for slot, entity in enumerate(spec.entities):
        shown = spec.kind(entity.kind).shown
        entities.append(
            {
                "name": str(entity.name),
                "kind": entity.kind,
                "acts": slot < len(spec.participants),
                "columns": np.flatnonzero(has[slot]).tolist(),
                "changing": np.flatnonzero(dynamic[slot]).tolist(),
                "shown": asdict(shown) | {"column": spec.span(entity.kind, shown.property)[0]} if shown else None,
            }
        )
    return {
        "entities": entities,
        "columns": [{"name": each.name, "property": each.property} for each in spec.columns],
        "position": spec.position_columns[:2] if len(spec.position_columns) >= 2 else None,
        "map": {"names": spec.grid.tiles, "tiles": tiles.tolist()} if spec.grid else None,
    }


def track(episode: Episode) -> dict[str, Any]:
    return {
        "values": rounded(episode.values),
        "alive": episode.alive.astype(int).tolist(),
        "rewards": rounded(episode.rewards),
    }


def rounded(array: np.ndarray) -> list[Any]:
    return array.astype(np.float64).round(4).tolist()
