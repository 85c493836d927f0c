"""An entity adapter is a few lines that read entities off a simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from world_model.data.declarations import (
    Apart,
    Camera,
    Grid,
    InRange,
    Invariant,
    Nearest,
    OffTiles,
    Others,
    Own,
    Range,
    Surroundings,
)
from world_model.data.properties import Property
from world_model.data.spec import AgentId, Entity, Kind, WorldSpec

__all__ = [
    "Apart",
    "Camera",
    "Control",
    "Entities",
    "Entity",
    "EntityAdapter",
    "Grid",
    "InRange",
    "Kind",
    "Layout",
    "Nearest",
    "OffTiles",
    "Others",
    "Own",
    "Property",
    "Range",
    "Surroundings",
]

Entities = Mapping[AgentId, Mapping[str, ArrayLike]]


def entities_in(spec: WorldSpec, values: np.ndarray, alive: np.ndarray) -> dict[AgentId, dict[str, Any]]:
    """Returns a shared state as `read` would give it."""
    spans = {kind.name: {prop.name: spec.span(kind.name, prop.name) for prop in kind.properties} for kind in spec.kinds}
    return {
        entity.name: {
            name: row[span.start] if len(span) == 1 else row[span.start : span.stop]
            for name, span in spans[entity.kind].items()
            if name not in spec.variant_inputs
        }
        for entity, row, exists in zip(spec.entities, values, alive, strict=True)
        if exists
    }


@dataclass(frozen=True)
class Layout:
    """A layout lists the slots of the shared state. Every agent is an entity, named by its agent id.

    Prowl fills in each kind's spaces from the simulator.
    """

    kinds: tuple[Kind, ...]
    entities: tuple[Entity, ...]
    position: str | None = None  # the property that places entities in space
    history: int = 0  # past steps that the model needs, if the properties leave something hidden
    grid: Grid | None = None
    invariants: tuple[Invariant, ...] = ()


@dataclass(frozen=True)
class Control:
    """A control is an action that people can take in live play. The one without keys is the idle action."""

    label: str
    keys: tuple[str, ...]  # as browsers code them: KeyW, ArrowUp, Space
    action: Any  # as the simulator takes it


class EntityAdapter(Protocol):
    """An adapter's methods get the environment as `world.name` built it.

    With a grid it also needs `read_tiles(env)`: the map as an [x, y] array of tile classes, read after each reset.

    It may have `reset_options(env, entities, tiles)`: the `options` with which `reset` begins at that state, or None if
    the simulator has no such state.

    For a renderer it needs `camera(env)`, and `draw(env, before, after, tiles, viewer)`: that agent's RGB frame after
    a step between two stored states. For live play it may have `controls(env, agent)`, a list of `Control`,
    and `goal(env, agent)`, a line of text that tells a person what to try for.
    """

    def layout(self, env: Any) -> Layout:
        """Declares the kinds and the entities. It is called after a reset, and must always give the same."""

    def read(self, env: Any) -> Entities:
        """Returns the properties of each entity that exists now. It is called after every reset and step."""
