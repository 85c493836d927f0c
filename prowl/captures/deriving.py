"""Derives the world that a table describes, where no simulator declares one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from prowl.captures import names
from prowl.captures.schema import Schema
from prowl.captures.spec import Field
from prowl.captures.spill import Group, SpilledTable
from prowl.captures.splitting import segments
from prowl.errors import BadCaptures
from world_model.data.declarations import Nearest, Others, Own, ViewTerm
from world_model.data.properties import Property
from world_model.data.spaces import describe_actions, describe_observations
from world_model.data.spec import Entity, Kind, WorldSpec, stem

POSITION = "position"
_MOST_STEMS = 8  # with more, names are people's and not kinds'
_SEEN_WHOLE, _NEAREST = 16, 8  # entities


def derive(spill: SpilledTable) -> Schema:
    """Returns the schema of the world that the table describes."""
    spec, members = spill.spec, kinds_of(spill)
    if spec.world:
        members = {kind.name: groups_of(spill, spec.world, kind.name) for kind in spec.world.kinds}
    takes = {kind: tuple(filled(spill, groups, *spec.actions.values())) for kind, groups in members.items()}
    for name, field in (*spec.properties.items(), *spec.actions.items()) if not spec.world else ():
        if not filled(spill, list(spill.groups.values()), field):
            raise BadCaptures(f"{spill.table.path}: {name} is empty or NaN in every row. Leave it out of the spec.")
    world = spec.world or _world(spill, members, takes)
    for role in world.roles if spec.actions else ():  # an export may hold no step of some kind
        takes[role.name] = takes[role.name] or next(iter(spec.actions.values())).columns[: role.actions.width]
    return Schema(world, spec.properties, spec.actions, takes, spec.reward is not None)


def kinds_of(spill: SpilledTable) -> dict[str, list[Group]]:
    """Sorts the groups into kinds. With no column for it, an entity's kind is its name without the number."""
    groups = sorted(spill.groups.values(), key=lambda group: names.natural(group.name))
    stems = len({stem(group.name) for group in groups}) <= _MOST_STEMS
    found: dict[str, list[Group]] = {}
    for group in groups:
        found.setdefault(group.kind or (stem(group.name) if stems else "agent"), []).append(group)
    return found


def groups_of(spill: SpilledTable, world: WorldSpec, kind: str) -> list[Group]:
    own = (
        {kind} if spill.spec.slots else {names.normalize(str(world.entities[slot].name)) for slot in world.slots(kind)}
    )
    return [group for group in spill.groups.values() if group.name in own]


def filled(spill: SpilledTable, groups: Sequence[Group], *fields: Field) -> list[str]:
    """Returns the columns of these fields in which any of the groups ever has a value."""
    has = dict(zip(spill.columns, np.any([~np.isnan(group.low) for group in groups], 0), strict=True)) if groups else {}
    return [column for field in fields for column in field.columns if has.get(column)]


def _world(spill: SpilledTable, members: dict[str, list[Group]], takes: dict[str, tuple[str, ...]]) -> WorldSpec:
    """Builds the world's spec. Where no action was recorded, every entity is an agent with one choice."""
    spec = spill.spec
    acting = [kind for kind in members if takes[kind] or not spec.actions]
    kinds, entities = [], []
    for name in dict.fromkeys([*acting, *members]):
        groups = members[name]
        kinds.append(Kind(name, _properties(spill, name, groups)))
        if spec.slots and name not in spec.slots:
            raise spill.table.error(groups[0].row, f"the spec's slots has no count for the kind {name!r}.")
        own = [replace(groups[0], name=f"{name}_{index}") for index in range(spec.slots.get(name, 0))] or groups
        entities += [Entity(group.name, name, group.team if name in acting else None) for group in own]
    placed = {next((declared.size for declared in kind.properties if declared.name == POSITION), 0) for kind in kinds}
    position = POSITION if placed in ({1}, {2}, {3}) and not _is_discrete(spec.properties[POSITION]) else None
    bare = WorldSpec(tuple(kinds), tuple(entities), position)
    for index, kind in enumerate(kinds[: len(acting)]):
        view = _view(spill, bare, kind)
        seen = spaces.Box(-np.inf, np.inf, (sum(bare.term_width(kind.name, term) for term in view),))
        origins = [bare.columns[at].origin for own in kind.properties for at in bare.span(kind.name, own.name)]
        kinds[index] = replace(
            kind,
            view=view,
            observations=describe_observations(seen, repr(kind.name)).with_origins(
                origins + [0.0] * (seen.shape[0] - len(origins))
            ),
            actions=describe_actions(_actions(spill, kind.name, members[kind.name]), repr(kind.name)),
        )
    return replace(bare, kinds=tuple(kinds), rejoins=_reuses_slots(spill, {kind: members[kind] for kind in acting}))


def _reuses_slots(spill: SpilledTable, members: dict[str, list[Group]]) -> bool:
    """Says whether any episode has more agents of a kind than the kind has slots."""
    counts = {code: spill.spec.slots.get(group.name) for code, group in spill.groups.items() if group.name in members}
    return any(
        count and len(np.unique(segment.records["entity"][segment.records["group"] == code])) > count
        for segment in (segments(spill, spill.spec, "Counting entities") if spill.spec.slots else ())
        for code, count in counts.items()
    )


def _origin(low: float, high: float) -> float:
    """Returns a round number amid the values if they are large beside their range, and otherwise 0."""
    size, span = max(abs(low), abs(high)), high - low
    if not (size > 100 * span > 0 or size > max(1e5, 4 * span)):
        return 0.0
    return round((low + high) / 2, -math.floor(math.log10(span or 1)))


def _is_discrete(field: Field) -> bool:
    return bool(field.values) or field.flag


def _properties(spill: SpilledTable, kind: str, groups: list[Group]) -> tuple[Property, ...]:
    found = []
    for name, field in spill.spec.properties.items():
        if columns := filled(spill, groups, field):
            # Any that it lacks before its last are then reported, with a row.
            made = Property(name, size=field.columns.index(columns[-1]) + 1, static=field.static)
            if field.values:
                found.append(replace(made, type="categorical", classes=len(field.values)))
            elif field.flag:
                found.append(replace(made, type="flag"))
            else:
                origin = tuple(_origin(*spill.range_of(column)) for column in field.columns[: made.size])
                found.append(
                    replace(made, low=(field.low,), high=(field.high,), origin=origin if any(origin) else (0.0,))
                )
    if not found:
        raise spill.table.error(groups[0].row, f"{kind!r} has no value for any property.")
    return tuple(found)


def _view(spill: SpilledTable, world: WorldSpec, kind: Kind) -> tuple[ViewTerm, ...]:
    """Returns what a kind observes: its own properties, and then where the others are."""
    own = tuple(Own(declared.name) for declared in kind.properties)
    if spill.spec.view == "own" or not world.position or len(world.entities) == 1:
        return own
    everyone = tuple(kind.name for kind in world.kinds)
    if len(world.entities) <= _SEEN_WHOLE:
        return (*own, Others(everyone, POSITION, relative=True))
    low, high = _range(spill, list(spill.groups.values()), spill.spec.properties[POSITION].columns)
    return (*own, Nearest(everyone, _NEAREST, float(np.float32(np.nanmax(high - low))) or 1.0))


def _range(spill: SpilledTable, groups: Sequence[Group], columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    at = [spill.columns.index(column) for column in columns]
    return np.fmin.reduce([group.low[at] for group in groups]), np.fmax.reduce([group.high[at] for group in groups])


def _actions(spill: SpilledTable, kind: str, groups: list[Group]) -> spaces.Space[Any]:
    """Returns a kind's action space. Numbers without declared bounds are held to the recorded range."""
    parts = [(column, field) for field in spill.spec.actions.values() for column in filled(spill, groups, field)]
    if all(_is_discrete(field) for _, field in parts):
        counts, firsts = [len(field.values) or 2 for _, field in parts], [field.first or 0 for _, field in parts]
        if len(parts) > 1:
            return spaces.MultiDiscrete(counts, start=firsts)
        return spaces.Discrete(counts[0], start=firsts[0]) if parts else spaces.Discrete(1)
    if mixed := [column for column, field in parts if _is_discrete(field)]:
        raise BadCaptures(
            f"{spill.table.path}: the action of {kind!r} has both numbers and choices ({names.listed(mixed)}). "
            "In the spec, give `values` for all its columns or for none."
        )
    least, most = _range(spill, groups, [column for column, _ in parts])
    low = _or_else([field.low for _, field in parts], least)
    high = _or_else([field.high for _, field in parts], most)
    return spaces.Box(low, np.maximum(high, low + np.float32(1e-6) * (1 + np.abs(low))))


def _or_else(declared: list[float], recorded: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(declared), declared, recorded).astype(np.float32)
