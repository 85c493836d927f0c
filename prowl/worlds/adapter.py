"""The entity adapter: a few lines that read entities off a simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike

from world_model.properties import Property
from world_model.spec import AgentId, Entity, Kind, Others, Own

__all__ = ["Entities", "Entity", "EntityAdapter", "Kind", "Layout", "Others", "Own", "Property"]

Entities = Mapping[AgentId, Mapping[str, ArrayLike]]


@dataclass(frozen=True)
class Layout:
    """The slots of the shared state. Every agent is an entity, named by its agent id.

    Prowl fills in each kind's spaces from the simulator.
    """

    kinds: tuple[Kind, ...]
    entities: tuple[Entity, ...]
    position: str | None = None  # the property that places entities in space
    history: int = 0  # past steps that the model needs, if the properties leave something hidden


class EntityAdapter(Protocol):
    """Both methods get the environment as `world.name` built it."""

    def layout(self, env: Any) -> Layout:
        """Called once, after a reset."""

    def read(self, env: Any) -> Entities:
        """The properties of each entity that exists now, by name. Called after every reset and step."""
