"""Puts episodes into the form that the page's player takes."""

from dataclasses import asdict
from typing import Any

import numpy as np

from prowl.mining.failures import Failure
from world_model.episode import Episode
from world_model.spec import WorldSpec


def scene(spec: WorldSpec, real: Episode) -> dict[str, Any]:
    return scene_on(spec, real.tiles)


def scene_on(spec: WorldSpec, tiles: np.ndarray) -> dict[str, Any]:
    """Returns what doesn't change during an episode."""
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
        "columns": [{"name": column.name, "property": column.property} for column in spec.columns],
        "position": spec.position_columns[:2] if len(spec.position_columns) >= 2 else None,
        "map": {"names": spec.grid.tiles, "tiles": tiles.tolist()} if spec.grid else None,
    }


def track(episode: Episode) -> dict[str, Any]:
    return {
        "values": rounded(episode.values),
        "alive": episode.alive.astype(int).tolist(),
        "rewards": rounded(episode.rewards),
    }


def fault_values(spec: WorldSpec, real: Episode, predicted: Episode, diagnosis: Failure) -> list[dict[str, Any]]:
    """Returns the real and the predicted value of each of the diagnosis's faults, in the state where they diverge."""
    slots, step = {entity.name: slot for slot, entity in enumerate(spec.entities)}, diagnosis.diverged_at

    def value(episode: Episode, slot: int, name: str) -> list[float] | str:
        kind = spec.kind(spec.entities[slot].kind)
        if any(declared.name == name for declared in kind.properties):
            return episode.values[step, slot, spec.span(kind.name, name)].tolist()
        acts = slot < len(spec.participants)
        if name == "reward":
            return [float(episode.rewards[step - 1, slot])]
        if acts and (episode.terminated[step - 1, slot] or episode.truncated[step - 1, slot]):
            return "terminated" if episode.terminated[step - 1, slot] else "truncated"
        return "present" if episode.alive[step, slot] else "absent"

    return [
        {
            "real": value(real, slots[fault.entity], fault.property),
            "predicted": value(predicted, slots[fault.entity], fault.property),
        }
        for fault in diagnosis.faults
    ]


def rounded(array: np.ndarray) -> list[Any]:
    return array.astype(np.float64).round(4).tolist()
