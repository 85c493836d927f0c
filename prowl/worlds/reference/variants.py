"""A reference builds its simulator once for each of `world.variants`. They must differ only in how they behave."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prowl.config.variants import flattened, kwargs_of
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError
from prowl.worlds.adapter import EntityAdapter
from prowl.worlds.reference.describing import Spaces
from prowl.worlds.reference.ranges import LARGEST
from world_model.data.spaces import Space
from world_model.data.spec import WorldSpec
from world_model.data.variants import Variants

_UNSET = object()
_RESOLUTION = 1e-5  # Closer numbers than this, as a share of their size or of 1, look the same to the model.


@dataclass(frozen=True)
class Simulator:
    """This is one built environment, with what a reference reads it through."""

    env: Any
    adapter: EntityAdapter | None
    spaces: Spaces


def describe_variants(world: WorldConfig) -> Variants | None:
    """Works out the model's inputs. The variants are sorted, so the order in which they were listed doesn't matter."""
    if not world.variants:
        return None
    flat = {name: flattened(kwargs) for name, kwargs in kwargs_of(world).items()}
    differing = _differing(flat)
    arguments = [path for path, values in differing.items() if _is_numeric(values)]
    others = [[values[at] for path, values in differing.items() if path not in arguments] for at in range(len(flat))]
    group_of = {name: list(flat)[others.index(own)] for name, own in zip(flat, others, strict=True)}
    groups = sorted(set(group_of.values())) if len(differing) > len(arguments) else []
    rows = {
        name: (*(float(own[path]) for path in arguments), *(float(group == group_of[name]) for group in groups))
        for name, own in flat.items()
    }
    names = sorted(rows, key=lambda name: (group_of[name], rows[name]))
    return Variants(tuple(names), tuple(arguments), tuple(groups), tuple(rows[name] for name in names))


def all_kwargs(world: WorldConfig) -> dict[str | None, dict[str, Any]]:
    """Returns the arguments of each simulator to build, by its variant's name, in the order of the spec."""
    variants, kwargs = describe_variants(world), kwargs_of(world)
    return {name: kwargs[name] for name in variants.names} if variants else {None: world.kwargs}


def notes(world: WorldConfig) -> Iterator[str]:
    """Yields a note for each number that isn't an input of the model, because some variant leaves it unset."""
    for path, values in _differing({name: flattened(own) for name, own in kwargs_of(world).items()}).items():
        if _UNSET in values and all(_is_number(value) for value in values if value is not _UNSET):
            yield (
                f"Some variants don't set {path}, so the model can't take it as a number, or serve values in between. "
                f"For that, give its default as world.kwargs.{path} in a new workspace."
            )


def contradicting(old: WorldConfig, new: WorldConfig) -> Iterator[str]:
    """Returns the new variants that differ from the old in an argument that the model isn't told.

    Another value of a numeric input contradicts no old episode, because each of those holds its own.
    """
    inputs = variants.arguments if (variants := describe_variants(new)) else ()
    before, after = (
        {
            name: {path: value for path, value in flattened(kwargs).items() if path not in inputs}
            for name, kwargs in kwargs_of(world).items()
        }
        for world in (replace(old, kwargs=new.kwargs), new)
    )
    return (name for name, own in after.items() if own != before.get(name, own) or own not in before.values())


def with_variants(spec: WorldSpec, variants: Variants) -> WorldSpec:
    """Returns the spec with the variants' inputs as properties of every kind."""
    kinds = tuple(replace(kind, properties=(*kind.properties, *variants.properties)) for kind in spec.kinds)
    return replace(spec, kinds=kinds, variants=variants)


def require_alike(variants: Variants, differences: list[str | None]) -> None:
    """Takes how each variant differs from the first, and refuses the first difference."""
    for name, difference in zip(variants.names, differences, strict=True):
        if difference:
            raise ConfigError(
                f"The variant {name!r} can't share a model with {variants.names[0]!r}: {difference}. "
                "Give it a workspace of its own."
            )


def spaces_difference(first: Spaces, other: Spaces) -> str | None:
    if list(first) != list(other):
        return f"its agents are {list(other)}, and not {list(first)}"
    for agent in first:
        for what, *pair in zip(("observation", "action"), first[agent], other[agent], strict=True):
            if pair[0] != pair[1]:
                return space_difference(f"the {what} space of {agent!r}", pair[0], pair[1], "not")
    return None


def space_difference(name: str, old: Space, new: Space, verb: str = "was") -> str:
    """Names the first part in which two spaces differ."""
    if old.parts and (old.type, old.keys) == (new.type, new.keys):
        key, *parts = next(found for found in zip(old.keys, old.parts, new.parts, strict=True) if found[1] != found[2])
        return space_difference(f"{key!r} in {name}", parts[0], parts[1], verb)
    return " ".join(f"{name} is {new.to_gymnasium()}, and {verb} {old.to_gymnasium()}".split())


def spec_difference(first: WorldSpec, other: WorldSpec) -> str | None:
    if first.max_steps != other.max_steps:
        least = min(first.max_steps, other.max_steps)
        return f"its time limit is {other.max_steps}, and not {first.max_steps} (world.max_steps={least} evens them)"
    return None if first == other else "its adapter lays out other entities or properties"


def _differing(flat: Mapping[str, Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Returns each variant's value of the arguments that they don't all agree in."""
    paths = sorted({path for own in flat.values() for path in own})
    table = {path: [own.get(path, _UNSET) for own in flat.values()] for path in paths}
    return {path: values for path, values in table.items() if any(value != values[0] for value in values)}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= LARGEST


def _is_numeric(values: list[Any]) -> bool:
    if not all(map(_is_number, values)):
        return False
    distinct = np.array(sorted(set(values)), float)
    return bool((np.diff(distinct) > _RESOLUTION * np.maximum(1, np.abs(distinct[1:]))).all())
