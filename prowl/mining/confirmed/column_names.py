"""Columns have one name in exports, and another for people, which keeps the array's shape and takes their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prowl.worlds.reference.describing import OBSERVATION
from world_model.data.properties import Column
from world_model.data.spaces import Space
from world_model.data.spec import WorldSpec

ACTION = "action"
Labels = Mapping[str, Any]  # This is the setting `mining.labels`.


@dataclass(frozen=True)
class ColumnName:
    """A column's names. `classes` has a name for each class of a categorical column, and is otherwise empty."""

    exported: str
    shown: str
    classes: tuple[str, ...] = ()
    origin: float = 0.0  # Adding this to a stored number gives the user's own.


def exported_names(spec: WorldSpec) -> list[str]:
    """Returns the names of the state's columns in an export. Columns that share a name get their index after it."""
    names = [column.name for column in spec.columns]
    return [name if names.count(name) == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def state_names(spec: WorldSpec, kind_name: str, labels: Labels | None = None) -> dict[int, ColumnName]:
    """Returns the names of a kind's columns, by their index in the state."""
    kind, exported = spec.kind(kind_name), exported_names(spec)
    names: dict[int, ColumnName] = {}
    spaces = dict(_leaves(kind.observations, OBSERVATION)) if kind.observations else {}
    for own in kind.properties:
        span, space = spec.span(kind_name, own.name), spaces.get(own.name)
        group = _group(
            own.name,
            [exported[column] for column in span],
            [spec.columns[column] for column in span],
            space if space and space.width == own.size else None,
            labels or {},
        )
        names.update(zip(span, group, strict=True))
    return names


def action_names(spec: WorldSpec, kind_name: str, labels: Labels | None = None) -> list[ColumnName]:
    """Returns the names of the columns of a kind's action. A kind that doesn't act has none."""
    if (space := spec.kind(kind_name).actions) is None:
        return []
    names: list[ColumnName] = []
    for name, part in _leaves(space, ACTION):
        exported = [f"{ACTION}[{len(names) + index}]" for index in range(part.width)]
        names += _group(name, exported, part.columns, part, labels or {})
    return names


def unused_labels(spec: WorldSpec, labels: Labels) -> list[str]:
    """Returns the keys of the labels that fit nothing, because the name is unknown or the list has another length."""

    def all_names(given: Labels) -> list[list[ColumnName]]:
        return [
            [*state_names(spec, kind.name, given).values(), *action_names(spec, kind.name, given)]
            for kind in spec.kinds
        ]

    plain = all_names({})
    return [key for key, label in _flattened(labels).items() if all_names({key: label}) == plain]


def _group(
    name: str, exported: list[str], columns: Sequence[Column], space: Space | None, labels: Labels
) -> list[ColumnName]:
    """Names the columns of one property, or of one action."""
    labels, size, found = _flattened(labels), len(exported), []
    for_all = _as_list(labels.get(name))
    for index, place in enumerate(np.ndindex(space.shape if space and space.shape else (size,))):
        classes = columns[index].classes
        first = int(space.low[index]) if space and space.categorical else 0
        shaped = name if size == 1 else f"{name}[{','.join(map(str, place))}]"
        column = ColumnName(
            exported[index], shaped, tuple(str(first + value) for value in range(classes)), columns[index].origin
        )
        label = labels.get(shaped, labels.get(exported[index]))
        if len(for_all) == size:
            column = replace(column, shown=for_all[index])
        if isinstance(label, list):
            column = replace(column, classes=tuple(_as_list(label))) if len(label) == classes else column
        elif label is not None:
            column = replace(column, shown=str(label))
        found.append(column)
    return found


def _leaves(space: Space, name: str) -> Iterator[tuple[str, Space]]:
    if not space.parts:
        yield name, space
    for key, part in zip(space.keys, space.parts, strict=True):
        yield from _leaves(part, f"{name}.{key}")


def _flattened(labels: Labels, prefix: str = "") -> dict[str, Any]:
    """Settings nest at each dot of a key, and this joins the key up again."""
    found: dict[str, Any] = {}
    for key, label in labels.items():
        name = prefix + str(key).replace(", ", ",")
        found |= _flattened(label, f"{name}.") if isinstance(label, Mapping) else {name: label}
    return found


def _as_list(label: Any) -> list[str]:
    """Flattens the nested lists that label an array."""
    if not isinstance(label, list):
        return []
    return [text for item in label for text in (_as_list(item) if isinstance(item, list) else [str(item)])]
