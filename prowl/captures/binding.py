"""Works out where each cell of a row goes in a world's state and actions."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from prowl.captures import names
from prowl.captures.deriving import filled
from prowl.captures.schema import Schema
from prowl.captures.spec import Field
from prowl.captures.spill import Group, SpilledTable
from prowl.errors import BadCaptures
from prowl.worlds.reference.describing import OBSERVATION
from world_model.data.properties import columns_of
from world_model.data.spec import Kind

NOTHING, ONE = -2, -1  # the two constant cells after a row's own


@dataclass
class ColumnMap:
    """The source of each number of the state or of the actions. Its arrays are [entities, columns]."""

    source: np.ndarray  # the index of a cell
    first: np.ndarray  # the number of the first class, or the origin of a continuous column
    classes: np.ndarray  # 0 for a number
    recodings: list[tuple[list[int], int, dict[float, int]]]  # slots, a column, and the class of each cell

    @staticmethod
    def empty(*shape: int) -> "ColumnMap":
        return ColumnMap(np.full(shape, NOTHING), np.zeros(shape), np.zeros(shape, int), [])

    def take(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the world's numbers for [T, N, cells], and a mask of those that are of no known class."""
        taken = cells[:, np.arange(len(self.source))[:, None], self.source] - self.first
        for slots, column, classes in self.recodings:
            distinct, at = np.unique(taken[:, slots, column], return_inverse=True)
            recoded = [cell if np.isnan(cell) else classes.get(cell, -1) for cell in distinct.tolist()]
            taken[:, slots, column] = np.array(recoded)[at]
        return taken.astype(np.float32), (self.classes > 0) & ((taken < 0) | (taken >= self.classes) | (taken % 1 > 0))


class Binding:
    """The match between a table's entities and columns and those of a world."""

    def __init__(self, spill: SpilledTable, schema: Schema) -> None:
        self._spill, self._schema, world = spill, schema, schema.world
        self._path, spec = spill.table.path, spill.spec
        if spec.world and not spec.world.same_layout(world):
            raise BadCaptures(f"{self._path} was exported from a world with other agents, spaces or adapter.")
        for name, given, needed in (
            ("actions", spec.actions, schema.actions),
            ("reward", spec.reward, schema.has_rewards),
        ):
            if bool(given) != bool(needed):
                theirs = "has none" if given else "needs them"
                raise BadCaptures(
                    f"The spec of {self._path} has {'' if given else 'no '}{name}, and the world {theirs}."
                )
        self.slots = {code: self._slots(group) for code, group in spill.groups.items()}
        self.first_slots = np.array([self.slots.get(code, [0])[0] for code in range(max(self.slots) + 1)])
        self.values = ColumnMap.empty(len(world.entities), len(world.columns))
        self.actions = ColumnMap.empty(len(world.participants), world.action_width)
        for kind in world.kinds:
            slots = list(world.slots(kind.name))
            if groups := [spill.groups[code] for code, own in self.slots.items() if own[0] in slots]:
                self._bind_properties(kind, slots, groups)
                self._bind_actions(kind, slots, groups)

    def _slots(self, group: Group) -> Sequence[int]:
        """Returns an entity's own slot, or the slots that a kind's entities take in turn."""
        world = self._schema.world
        known = [
            names.normalize(entity.kind if self._spill.spec.slots else str(entity.name)) for entity in world.entities
        ]
        if not self._spill.spec.entity and len(known) == 1:
            return [0]
        for spelling in (str, names.key):
            if slots := [slot for slot, name in enumerate(known) if spelling(name) == spelling(group.name)]:
                return slots
        cause = f"the world has no {group.name!r}. It has {names.listed(dict.fromkeys(known))}."
        raise self._spill.table.error(group.row, cause)

    def _bind_properties(self, kind: Kind, slots: list[int], groups: list[Group]) -> None:
        """Matches properties by name. Without an adapter, an agent's columns in order are its observation."""
        given = {names.key(name): field for name, field in self._spill.spec.properties.items()}
        given |= self._spill.spec.properties
        fields = {
            declared.name: given.get(declared.name) or given.get(names.key(declared.name))
            for declared in kind.properties
        }
        own = filled(self._spill, groups, *self._spill.spec.properties.values())
        seen = [declared for declared in kind.properties if declared.name.startswith(OBSERVATION)]
        by_order = len(own) == len(columns_of(seen)) and not any(fields[declared.name] for declared in seen)
        if (
            by_order
            and len(self._spill.spec.properties) > 1
            and (places := self._spill.table.locate(own)) != sorted(places)
        ):
            raise BadCaptures(
                f"{self._path}: the columns of {kind.name!r} have one order in the file, and another in the spec. "
                f"List them in the order of its observation, as one property: {OBSERVATION}: [{names.listed(own)}]"
            )
        in_order = iter(own if by_order else ())
        for declared in kind.properties:
            span, field = self._schema.world.span(kind.name, declared.name), fields[declared.name]
            columns = field.columns[: declared.size] if field else tuple(itertools.islice(in_order, declared.size))
            if not columns and declared.name == kind.mask:
                self.values.source[np.ix_(slots, span)] = ONE
                continue
            if len(columns) < declared.size or (field and set(own) & set(field.columns[declared.size :])):
                has = len(set(own) & set(field.columns)) if field else 0
                raise BadCaptures(
                    f"{self._path}: in the world, {kind.name!r} has the property {declared.name!r} with "
                    f"{declared.size} columns, and the spec gives it {has}. Its properties: {names.listed(fields)}."
                )
            for at, column in zip(span, columns, strict=True):
                target = self._schema.world.columns[at]
                self._route(self.values, slots, at, column, target.classes, 0, self._schema.properties[declared.name])
                self.values.first[slots, at] += target.origin
                self._warn_of_rounding(column, target.origin)

    def _bind_actions(self, kind: Kind, slots: list[int], groups: list[Group]) -> None:
        given = [column for field in self._spill.spec.actions.values() for column in field.columns]
        columns = filled(self._spill, groups, *self._spill.spec.actions.values())
        if columns and len(columns) != (width := kind.actions.width if kind.actions else 0):
            cause = f"{kind.name!r} has actions in {len(columns)} columns, and in the world its action has {width}."
            raise self._spill.table.error(groups[0].row, cause)
        if not kind.actions or not given:
            return
        known = self._schema.takes[kind.name]
        if sorted(map(names.key, columns)) == sorted(map(names.key, known)):
            columns.sort(key=lambda name: [*map(names.key, known)].index(names.key(name)))
        for at, column in enumerate(columns or given[: kind.actions.width]):
            classes = kind.actions.columns[at].classes
            first = int(kind.actions.low[at]) if classes else 0
            self._route(self.actions, slots, at, column, classes, first, self._schema.action_field(known[at]))
            self._warn_of_rounding(column, 0)

    def _warn_of_rounding(self, column: str, origin: float) -> None:
        """Values are kept as float32, in which a number far from its origin loses its small changes."""
        low, high = self._spill.range_of(column)

        def is_coarse(start: float) -> bool:
            size = max(abs(low - start), abs(high - start))
            return size > 2000 * (high - low) and (high > low or size > 1e5)

        if not self._spill.spec.world and (is_coarse(0) or is_coarse(origin)):
            fate = "keep only 7 digits" if is_coarse(origin) else f"are stored from an origin of {origin:.12g}"
            self._spill.warnings[f"rounding {column}"] = (
                f"{column}: the values are large beside their changes, and {fate}."
            )

    def _route(
        self, route: ColumnMap, slots: list[int], at: int, column: str, classes: int, first: int, known: Field
    ) -> None:
        given = self._spill.fields[column]
        route.source[slots, at], route.classes[slots, at] = self._spill.columns.index(column), classes
        if not (given.labels or known.labels):
            route.first[slots, at] = known.first or first if classes else 0
            return
        values = known.values or tuple(str(first + number) for number in range(classes))
        index = {name.casefold(): number for number, name in enumerate(values)} | {
            name: number for number, name in enumerate(values)
        }
        recoding = {float(at): index.get(name, index.get(name.casefold(), -1)) for at, name in enumerate(given.labels)}
        if given.labels and not known.labels and max(recoding.values()) < 0:  # names for the world's numbers
            if len(given.labels) != classes:
                takes = f"{classes} choices. List a value for each, in their order" if classes else "a number"
                raise BadCaptures(
                    f"{self._path}: the spec lists {len(given.labels)} values of {column}, "
                    f"where the world takes {takes}."
                )
            recoding = {float(number): number for number in range(classes)}
            pairs = names.listed(f"{name} is {first + number}" for number, name in enumerate(given.labels))
            self._spill.warnings[column] = f"Check that these are the simulator's numbers for {column}: {pairs}."
        for name in values if not given.labels else ():
            with suppress(ValueError):
                recoding[float(name)] = index[name]
        route.recodings.append((slots, at, recoding))
