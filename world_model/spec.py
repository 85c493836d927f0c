"""The declarative description of a world, which travels with every checkpoint."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter

from world_model.errors import SpecError
from world_model.properties import Column, Property, columns_of
from world_model.spaces import Space

AgentId = str | int
MAX_ENTITIES = 512


@dataclass(frozen=True)
class Own:
    """View term: a property of the observer."""

    property: str
    term: Literal["own"] = "own"


@dataclass(frozen=True)
class Others:
    """View term: a property of every other entity of these kinds, in slot order.

    With `relative`, the observer's own value is subtracted. An absent entity shows as zeros.
    """

    kinds: tuple[str, ...]
    property: str
    relative: bool = False
    term: Literal["others"] = "others"


ViewTerm = Own | Others


@dataclass(frozen=True)
class Kind:
    """A sort of entity. A kind that acts has spaces, and a view that fills its observation in order."""

    name: str
    properties: tuple[Property, ...]
    view: tuple[ViewTerm, ...] = ()
    observations: Space | None = None
    actions: Space | None = None
    mask: str | None = None  # the flag property that says which actions are legal


@dataclass(frozen=True)
class Entity:
    """A slot of the shared state. A participant's name is its agent id."""

    name: AgentId
    kind: str
    team: str | None = None


@dataclass(frozen=True)
class Role:
    """The participants of one kind, who share one policy."""

    name: str
    slots: tuple[int, ...]
    observations: Space
    actions: Space
    mask: str | None


@dataclass(frozen=True)
class WorldSpec:
    """Participants come first in `entities`. Kinds that declare an equal property share its columns."""

    kinds: tuple[Kind, ...]
    entities: tuple[Entity, ...]
    position: str | None = None  # the property that places entities in space
    history: int = 1  # past steps that the simulation model sees
    max_steps: int = 1000  # an episode is truncated here
    clocked: bool = False  # whether agents come and go by the step number

    def __post_init__(self) -> None:
        if len(self.entities) > MAX_ENTITIES:
            raise SpecError(f"The world has {len(self.entities)} entities, and the limit is {MAX_ENTITIES}.")
        for entity in self.entities:
            self.kind(entity.kind)
        if any(self.kind(entity.kind).actions is None for entity in self.participants):
            raise SpecError("Participants must come before all other entities.")
        if self.position and len({self.span(kind.name, self.position) for kind in self.kinds}) > 1:
            raise SpecError(f"Every kind must declare {self.position!r} in the same way, apart from `static`.")

    def kind(self, name: str) -> Kind:
        for kind in self.kinds:
            if kind.name == name:
                return kind
        raise SpecError(f"There is no kind {name!r}. Kinds: {', '.join(kind.name for kind in self.kinds)}.")

    def span(self, kind: str, name: str) -> range:
        """The columns of the shared state that hold a kind's property."""
        for each in self.kind(kind).properties:
            if each.name == name:
                return self._spans[_shared(each)]
        raise SpecError(f"Kind {kind!r} has no property {name!r}.")

    @cached_property
    def participants(self) -> tuple[Entity, ...]:
        return self.entities[: sum(self.kind(entity.kind).actions is not None for entity in self.entities)]

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        return tuple(
            Role(kind.name, slots, kind.observations, kind.actions, kind.mask)
            for kind in self.kinds
            if kind.observations and kind.actions and (slots := self.slots(kind.name))
        )

    @cached_property
    def role_of(self) -> dict[AgentId, Role]:
        return {self.entities[slot].name: role for role in self.roles for slot in role.slots}

    @cached_property
    def teams(self) -> dict[str, tuple[int, ...]]:
        names = [entity.team or "all" for entity in self.participants]
        return {team: tuple(slot for slot, name in enumerate(names) if name == team) for team in dict.fromkeys(names)}

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return columns_of(self._spans)

    @cached_property
    def action_width(self) -> int:
        return max(role.actions.width for role in self.roles)

    @cached_property
    def position_columns(self) -> list[int]:
        return list(self.span(self.kinds[0].name, self.position)) if self.position else []

    def slots(self, *kinds: str) -> tuple[int, ...]:
        return tuple(slot for slot, entity in enumerate(self.entities) if entity.kind in kinds)

    def column_mask(self, *, dynamic: bool = False) -> np.ndarray:
        """[N, F]: the columns that each entity has or, with `dynamic`, those of them that can change."""
        mask = np.zeros((len(self.entities), len(self.columns)), dtype=bool)
        for kind in self.kinds:
            for each in kind.properties:
                if not (dynamic and each.static):
                    mask[np.ix_(self.slots(kind.name), self.span(kind.name, each.name))] = True
        return mask

    @cached_property
    def _spans(self) -> dict[Property, range]:
        spans, start = {}, 0
        for each in dict.fromkeys(_shared(each) for kind in self.kinds for each in kind.properties):
            spans[each] = range(start, start + each.size)
            start += each.size
        return spans

    def to_json(self) -> dict[str, Any]:
        return json.loads(_CODEC.dump_json(self))

    @staticmethod
    def from_json(data: dict[str, Any]) -> "WorldSpec":
        return _CODEC.validate_python(data)


def _shared(each: Property) -> Property:
    return Property(each.name, each.type, each.size, each.classes, each.low, each.high)


_CODEC = TypeAdapter(WorldSpec)
