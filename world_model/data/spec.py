"""The declarative description of a world, which travels with every checkpoint."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from world_model.data.declarations import Grid, Invariant, Nearest, Others, Own, Range, ViewTerm
from world_model.data.properties import Column, Property, columns_of
from world_model.data.spaces import Space
from world_model.data.variants import Variants
from world_model.errors import SpecError

AgentId = str | int
MAX_ENTITIES = 512
MAX_STATE_NUMBERS = 16_384  # entities times columns


@dataclass(frozen=True)
class Kind:
    """A sort of entity. A kind that acts has spaces, and a view that fills its observation in order."""

    name: str
    properties: tuple[Property, ...]
    view: tuple[ViewTerm, ...] = ()
    observations: Space | None = None
    actions: Space | None = None
    mask: str | None = None  # the flag property that says which actions are legal
    shown: Range | None = None  # outside it, an entity is hidden from `Nearest` and ignored by `Apart`
    home: str | None = None  # the property with a cell of the grid that it can jump to


@dataclass(frozen=True)
class Entity:
    """A slot of the shared state. A participant's name is its agent id."""

    name: AgentId
    kind: str
    team: str | None = None
    owner: AgentId | None = None  # it appears at this entity, and what it does can pay this entity


@dataclass(frozen=True)
class Listing:
    """Where the rows of a `Nearest` term lie in an observation."""

    start: int
    width: int
    row_width: int
    dimensions: int
    radius: float


@dataclass(frozen=True)
class Role:
    """The participants of one kind, who share one policy."""

    name: str
    slots: tuple[int, ...]
    observations: Space
    actions: Space
    mask: str | None
    listings: tuple[Listing, ...]


@dataclass(frozen=True)
class WorldSpec:
    """Participants come first in `entities`. Kinds that declare an equal property share its columns."""

    kinds: tuple[Kind, ...]
    entities: tuple[Entity, ...]
    position: str | None = None  # the property that places entities in space
    history: int = 1  # past steps that the simulation model sees
    max_steps: int = 1000  # an episode is truncated here
    clock: int = 0  # if agents come and go by the step number, the steps that the model can tell apart
    grid: Grid | None = None
    invariants: tuple[Invariant, ...] = ()
    rejoins: bool = False  # whether a participant that has ended can come back in the same episode
    unbounded_columns: tuple[int, ...] = ()  # real play has left their declared bounds, so those are ignored
    unbounded_roles: tuple[str, ...] = ()  # the same, for the bounds of these kinds' observations
    variants: Variants | None = None  # of the simulator, if the world serves several
    final_step: int = 0  # if the simulator terminates everyone by its clock, the step at which it does
    # A model's own spec also says what its data have shown. See `world_model.networks.numbers` and `comparisons`.
    whole_columns: tuple[int, ...] = ()
    wrapping_columns: tuple[tuple[int, float, float], ...] = ()  # each with its least value and its period
    compared_columns: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.entities) > MAX_ENTITIES:
            raise SpecError(f"The world has {len(self.entities)} entities, and the limit is {MAX_ENTITIES}.")
        if (numbers := len(self.entities) * len(self.columns)) > MAX_STATE_NUMBERS:
            raise SpecError(
                f"The world is too large to model: its {len(self.entities)} entities take {numbers:,} numbers, and "
                f"the limit is {MAX_STATE_NUMBERS:,}. An entity adapter makes the state much smaller."
            )
        for entity in self.entities:
            self.kind(entity.kind)
        if any(self.kind(entity.kind).actions is None for entity in self.participants):
            raise SpecError("Participants must come before all other entities.")
        if self.position and len({self.span(kind.name, self.position) for kind in self.kinds}) > 1:
            raise SpecError(f"Every kind must declare {self.position!r} in the same way, apart from `static`.")
        if self.grid and len(self.position_columns) != 2:
            raise SpecError("A world with a grid needs a `position` property of size 2.")
        if strays := {entity.owner for entity in self.entities} - {None, *(entity.name for entity in self.entities)}:
            raise SpecError(f"The owner {strays.pop()!r} isn't an entity.")

    def same_layout(self, other: "WorldSpec") -> bool:
        """Whether episodes of the one are episodes of the other. Teams and time limits may differ."""
        ours, theirs = ((spec.kinds, [(one.name, one.kind) for one in spec.entities]) for spec in (self, other))
        return ours == theirs

    def kind(self, name: str) -> Kind:
        for kind in self.kinds:
            if kind.name == name:
                return kind
        raise SpecError(f"There is no kind {name!r}. Kinds: {', '.join(kind.name for kind in self.kinds)}.")

    def span(self, kind: str, name: str) -> range:
        """The columns of the shared state that hold a kind's property."""
        for declared in self.kind(kind).properties:
            if declared.name == name:
                return self._spans[_shared(declared)]
        raise SpecError(f"Kind {kind!r} has no property {name!r}.")

    @cached_property
    def participants(self) -> tuple[Entity, ...]:
        return self.entities[: sum(self.kind(entity.kind).actions is not None for entity in self.entities)]

    @cached_property
    def roles(self) -> tuple[Role, ...]:
        return tuple(
            Role(kind.name, slots, kind.observations, kind.actions, kind.mask, self._listings(kind))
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
        return tuple(
            replace(column, low=-np.inf, high=np.inf) if index in self.unbounded_columns else column
            for index, column in enumerate(columns_of(self._spans))
        )

    def in_user_units(self, values: np.ndarray) -> np.ndarray:
        """Adds each column's origin to stored values of the shape [..., F]. With an origin the result is float64."""
        origins = [column.origin for column in self.columns]
        return values + np.array(origins) if any(origins) else values

    @cached_property
    def variant_inputs(self) -> tuple[str, ...]:
        """These are the properties that say which variant a state is of. Each has one of the last columns."""
        return tuple(declared.name for declared in self.variants.properties) if self.variants else ()

    @cached_property
    def action_width(self) -> int:
        return max(role.actions.width for role in self.roles)

    @cached_property
    def position_columns(self) -> list[int]:
        return list(self.span(self.kinds[0].name, self.position)) if self.position else []

    @cached_property
    def cell_columns(self) -> list[int]:
        """The columns that hold cells of the grid: positions and homes."""
        homes = {column for kind in self.kinds if kind.home for column in self.span(kind.name, kind.home)}
        return [*self.position_columns, *sorted(homes)] if self.grid else []

    @cached_property
    def kind_indices(self) -> list[int]:
        return [self.kinds.index(self.kind(entity.kind)) for entity in self.entities]

    @cached_property
    def owners(self) -> list[int]:
        """The slot of each entity's owner, or its own."""
        slot_of = {entity.name: slot for slot, entity in enumerate(self.entities)}
        return [slot_of[entity.name if entity.owner is None else entity.owner] for entity in self.entities]

    def shared_span(self, kinds: tuple[str, ...], name: str) -> range:
        """The columns of a property that some of these kinds have."""
        spans = {
            self.span(kind, name)
            for kind in kinds
            if any(declared.name == name for declared in self.kind(kind).properties)
        }
        if len(spans) != 1:
            raise SpecError(f"Some of the kinds {', '.join(kinds)} must have {name!r}, and all in the same way.")
        return spans.pop()

    def term_width(self, kind: str, term: ViewTerm) -> int:
        if isinstance(term, Own):
            return len(self.span(kind, term.property))
        if isinstance(term, Others):
            return len(self.shared_span(term.kinds, term.property)) * (
                len(self.slots(*term.kinds)) - (kind in term.kinds)
            )
        if isinstance(term, Nearest):
            facts = sum(len(self.shared_span(term.kinds, name)) for name in term.properties)
            return term.count * (1 + len(self.position_columns) + len(term.kinds) + facts)
        return (2 * term.radius + 1) ** 2

    def _listings(self, kind: Kind) -> tuple[Listing, ...]:
        widths = [self.term_width(kind.name, term) for term in kind.view]
        return tuple(
            Listing(sum(widths[:index]), width, width // term.count, len(self.position_columns), term.radius)
            for index, (term, width) in enumerate(zip(kind.view, widths, strict=True))
            if isinstance(term, Nearest)
        )

    def slots(self, *kinds: str) -> tuple[int, ...]:
        return tuple(slot for slot, entity in enumerate(self.entities) if entity.kind in kinds)

    def column_mask(self, *, dynamic: bool = False) -> np.ndarray:
        """[N, F]: the columns that each entity has or, with `dynamic`, those of them that can change."""
        mask = np.zeros((len(self.entities), len(self.columns)), dtype=bool)
        for kind in self.kinds:
            for declared in kind.properties:
                if not (dynamic and declared.static):
                    mask[np.ix_(self.slots(kind.name), self.span(kind.name, declared.name))] = True
        return mask

    @cached_property
    def _spans(self) -> dict[Property, range]:
        spans, start = {}, 0
        distinct = dict.fromkeys(_shared(declared) for kind in self.kinds for declared in kind.properties)
        for declared in sorted(distinct, key=lambda declared: declared.name in self.variant_inputs):
            spans[declared] = range(start, start + declared.size)
            start += declared.size
        return spans

    def to_json(self) -> dict[str, Any]:
        return json.loads(_CODEC.dump_json(self, exclude=None if self.variants else {"variants"}))

    @staticmethod
    def from_json(data: dict[str, Any]) -> "WorldSpec":
        return _CODEC.validate_python(data)


def stem(name: AgentId) -> str:
    """Returns an agent's name without its number, as in "hero" for "hero_2"."""
    return re.sub(r"[\W_]*\d+$", "", str(name)) or "agent"


def _shared(declared: Property) -> Property:
    return Property(
        declared.name,
        declared.type,
        declared.size,
        declared.classes,
        declared.low,
        declared.high,
        origin=declared.origin,
    )


_CODEC = TypeAdapter(WorldSpec)
