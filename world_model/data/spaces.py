"""This module holds Gymnasium spaces as plain data, and their values as rows of numbers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from world_model.data.properties import JSON_CONFIG, Column, Property, columns_of
from world_model.errors import UnsupportedSpace

MAX_FEATURES = 4096  # numbers in one observation, where a categorical counts once for each class
MAX_ACTION_FEATURES = 512
MAX_DEPTH = 8
_HUGE = 5e8  # an action bound this far from zero only says that there is no bound
_MAX_BOX_CLASSES = 16  # an integer Box with more values than this is modelled as continuous


@dataclass(frozen=True)
class Space:
    """This form of a space can be stored as JSON. For discrete spaces `low` and `high` are both inclusive.

    A value's row is the value minus `origin`, so that large numbers keep their small steps in float32.
    """

    __pydantic_config__ = JSON_CONFIG

    type: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()
    origin: tuple[float, ...] = ()

    @cached_property
    def width(self) -> int:
        return sum(part.width for part in self.parts) if self.parts else math.prod(self.shape)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return columns_of(self.properties("value"))

    @cached_property
    def categorical(self) -> bool:
        if self.type != "Box":
            return not self.parts
        classes = max(self.high) - min(self.low) + 1
        whole = np.dtype(self.dtype).kind in "iub"
        return whole and classes <= _MAX_BOX_CLASSES and classes * self.width <= MAX_FEATURES // 4

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """This is the number of classes in each discrete column."""
        return tuple(column.classes for column in self.columns if column.classes)

    @property
    def mixed(self) -> bool:
        """Says whether there are both discrete and continuous columns."""
        return 0 < len(self.choices) < self.width

    @cached_property
    def flat_bounds(self) -> np.ndarray:
        """These are the least and the greatest row, as [2, width]."""
        return np.array([(0, col.classes - 1) if col.classes else (col.low, col.high) for col in self.columns], float).T

    def with_origins(self, origins: Sequence[float]) -> "Space":
        """Returns the space with an origin for each column. A float Box that gets one gives float64 values."""
        if self.parts:
            pieces = zip(self.parts, self._split(np.array(origins)), strict=True)
            return replace(self, parts=tuple(part.with_origins(piece.tolist()) for part, piece in pieces))
        if self.categorical or not any(origins):
            return self
        return replace(self, origin=tuple(origins), dtype="float64" if "float" in self.dtype else self.dtype)

    def without_huge_bounds(self) -> "Space":
        """Returns the space as one to sample from, in which bounds such as the largest float are infinite."""
        if self.parts:
            return replace(self, parts=tuple(part.without_huge_bounds() for part in self.parts))
        low, high = self._bounds
        huge = (np.abs(self._bounds) >= _HUGE) & np.isfinite(self._bounds) & (high / 2 - low / 2 >= _HUGE)
        if not huge.any():
            return self
        low, high = np.where(huge, [[-np.inf], [np.inf]], self._bounds).tolist()
        return replace(self, low=tuple(low), high=tuple(high), dtype=self.dtype if "float" in self.dtype else "float64")

    def _split(self, row: np.ndarray) -> list[np.ndarray]:
        return [row[..., span] for span in self._spans]

    @cached_property
    def _spans(self) -> list[slice]:
        ends = itertools.accumulate((part.width for part in self.parts), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @cached_property
    def _offset(self) -> np.ndarray:
        """This is what a row's numbers are counted from."""
        return self._bounds[0] if self.categorical else np.array(self.origin or 0.0, ndmin=1)

    def _joined(self, values: list[Any]) -> Any:
        return tuple(values) if self.type == "Tuple" else dict(zip(self.keys, values, strict=True))

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])

    def properties(self, name: str) -> tuple[Property, ...]:
        """Returns the properties that hold a value of this space, in the order of `flatten`."""
        if self.parts:
            named = zip(self.keys, self.parts, strict=True)
            return tuple(prop for key, part in named for prop in part.properties(f"{name}.{key}"))
        if not self.categorical:
            low, high, origin = map(_shortest, (self.low, self.high, self.origin or (0.0,)))
            return (Property(name, size=self.width, low=low, high=high, origin=origin),)
        counts = [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]
        if set(counts) == {2}:
            return (Property(name, "flag", size=self.width),)
        if len(set(counts)) == 1:
            return (Property(name, "categorical", size=self.width, classes=counts[0]),)
        return tuple(Property(f"{name}.{index}", "categorical", classes=n) for index, n in enumerate(counts))

    def flatten(self, value: Any, dtype: Any = np.float32) -> np.ndarray:
        """Returns a value as a row, with a class index for each discrete column."""
        if self.parts:
            named = zip(self.keys, self.parts, strict=True)
            return np.concatenate([part.flatten(value[key], dtype) for key, part in named])
        row = np.asarray(value, dtype=np.float64).reshape(-1)
        if row.size != self.width:
            raise ValueError(f"got {row.size} numbers for a {self.type} of shape {self.shape}")
        if self.categorical:
            low, high = self._bounds
            if np.count_nonzero((row < low) | (row > high)):
                cause = ", whose few whole numbers are taken for classes. Widen its bounds" * (self.type == "Box")
                raise ValueError(f"{row.tolist()} is outside its {self.type}{cause}")
            row = row - low
        return (row - self.origin if self.origin else row).astype(dtype)

    def unflatten(self, row: np.ndarray, *, clip: bool = True) -> Any:
        """Returns the nearest value that the space contains, in the types that the space's `sample` gives.

        Without `clip`, continuous numbers may lie outside the declared bounds.
        """
        return self.unflatten_rows(np.asarray(row)[None], clip=clip)[0]

    def unflatten_rows(self, rows: np.ndarray, *, clip: bool = True) -> list[Any]:
        """Does the same for each row of a table."""
        if self.parts:
            pieces = zip(self.parts, self._split(rows), strict=True)
            by_part = [part.unflatten_rows(piece, clip=clip) for part, piece in pieces]
            return [self._joined(list(values)) for values in zip(*by_part, strict=True)]
        numbers = rows + self._offset
        if clip or self.categorical:
            numbers = np.minimum(np.maximum(numbers, self._bounds[0]), self._bounds[1])
        if (kind := np.dtype(self.dtype).kind) != "f":
            numbers = np.rint(numbers)
        values = _whole(numbers, self.dtype) if kind in "iu" and not self.categorical else numbers.astype(self.dtype)
        values = values.reshape(len(rows), *self.shape)
        if self.shape or self.type == "Discrete":
            return list(values)
        return [values[index, ...] for index in range(len(rows))]  # A Box of no dimensions holds arrays too.

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Returns an action mask as one flag for each class of each discrete column."""
        if self.parts and isinstance(mask, Mapping | tuple) and len(mask) <= len(self.parts):
            given = mask if isinstance(mask, Mapping) else dict(enumerate(mask))
            if unknown := given.keys() - set(self.keys):
                raise ValueError(f"its action mask has the part {unknown.pop()!r}, which its actions lack")
            named = zip(self.keys, self.parts, strict=True)
            return np.concatenate([part.flatten_mask(given.get(key)) for key, part in named])
        row = np.ones(sum(self.choices)) if mask is None else _flat(mask)
        if row.size != sum(self.choices):
            raise ValueError(
                f"its action mask has {row.size} flags, and its {self.type} has {sum(self.choices)} choices"
            )
        return (row != 0).astype(np.float32)

    def unflatten_mask(self, row: np.ndarray) -> Any:
        """Returns an action mask in the form that Gymnasium's `sample` takes for Discrete and MultiDiscrete parts."""
        if self.parts:
            pieces = np.split(row, np.cumsum([sum(part.choices) for part in self.parts])[:-1])
            return self._joined([part.unflatten_mask(piece) for part, piece in zip(self.parts, pieces, strict=True)])
        if not self.choices:
            return None
        parts = np.split(row.astype(np.int8), np.cumsum(self.choices)[:-1])
        nested: list[Any] = list(parts)
        for length in reversed(self.shape):
            nested = [tuple(nested[start : start + length]) for start in range(0, len(nested), length)]
        return nested[0]

    def allows(self, row: np.ndarray, mask: np.ndarray) -> bool:
        """Says whether a flattened action is legal under a flattened mask."""
        chosen = row[[bool(column.classes) for column in self.columns]].astype(int)
        return bool(mask[np.cumsum([0, *self.choices[:-1]]) + chosen].all())

    def to_gymnasium(self) -> spaces.Space[Any]:
        parts = [part.to_gymnasium() for part in self.parts]
        if self.type == "Tuple":
            return spaces.Tuple(parts)
        if self.type == "Dict":
            return spaces.Dict(list(zip(self.keys, parts, strict=True)))  # type: ignore[arg-type]
        low, high = np.reshape(self.low, self.shape), np.reshape(self.high, self.shape)
        dtype = np.dtype(self.dtype).type
        if self.type == "Discrete":
            return spaces.Discrete(int(high - low) + 1, start=int(low), dtype=dtype)
        if self.type == "MultiDiscrete":
            return spaces.MultiDiscrete(high - low + 1, dtype=dtype, start=low)
        if self.type == "MultiBinary":
            return spaces.MultiBinary(self.shape[0] if len(self.shape) == 1 else self.shape)
        if np.dtype(dtype).kind in "iu":
            return spaces.Box(_whole(low, dtype), _whole(high, dtype), dtype=dtype)
        return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)


def describe_observations(space: spaces.Space[Any], owner: str) -> Space:
    """Describes an observation space, leaving out the text parts of its Dicts."""
    return _within(MAX_FEATURES, without_text(space)[0], f"The observation space of {owner}")


def describe_actions(space: spaces.Space[Any], owner: str) -> Space:
    return _within(MAX_ACTION_FEATURES, space, f"The action space of {owner}")


def without_text(space: spaces.Space[Any]) -> tuple[spaces.Space[Any], list[str]]:
    """Returns the space without the text parts of its Dicts, and their keys. A Dict of nothing else is left whole."""
    if isinstance(space, spaces.Tuple):
        parts = [without_text(part) for part in space.spaces]
        return spaces.Tuple([part for part, _ in parts]), [key for _, keys in parts for key in keys]
    if not isinstance(space, spaces.Dict):
        return space, []
    text = [key for key, part in space.items() if getattr(getattr(part, "dtype", None), "kind", "") in ("U", "S")]
    kept = {key: without_text(part) for key, part in space.items() if key not in text}
    if not kept:
        return space, []
    inner = [key for _, keys in kept.values() for key in keys]
    return spaces.Dict([(key, part) for key, (part, _) in kept.items()]), [*text, *inner]


def _within(limit: int, space: spaces.Space[Any], where: str) -> Space:
    described = _describe(space, where, limit, depth=0)
    _check_size(sum(max(column.classes, 1) for column in described.columns), limit, where, space)
    return described


def _check_size(features: int, limit: int, where: str, space: spaces.Space[Any]) -> None:
    if features > limit:
        shape = f" of shape {space.shape}" if space.shape else ""
        raise UnsupportedSpace(
            f"{where} is too large to model: a {type(space).__name__}{shape} takes {features:,} numbers, and the "
            f"limit is {limit:,}. Wrap the simulator so that it gives a compact state."
        )


def _describe(space: spaces.Space[Any], where: str, limit: int, depth: int) -> Space:
    if depth > MAX_DEPTH:
        raise UnsupportedSpace(f"{where} nests deeper than {MAX_DEPTH} levels.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        named = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        if not named:
            raise UnsupportedSpace(f"{where} has an empty {type(space).__name__}.")
        parts = tuple(_describe(part, where, limit, depth + 1) for part in named.values())
        return Space("Dict" if isinstance(space, spaces.Dict) else "Tuple", keys=tuple(named), parts=parts)
    low: Any
    high: Any
    name: Any
    if isinstance(space, spaces.Box):
        name, low, high = "Box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        name, low, high = "Discrete", int(space.start), int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        name, low, high = "MultiDiscrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        name, low, high = "MultiBinary", np.zeros(space.shape), np.ones(space.shape)
    else:
        raise UnsupportedSpace(
            f"{where} has a {type(space).__name__}. A space must be made of Box, Discrete, MultiDiscrete, "
            "MultiBinary, Dict and Tuple."
        )
    if np.size(low) == 0:
        raise UnsupportedSpace(f"{where} has an empty {name}.")
    _check_size(np.size(low), limit, where, space)
    low, high = (tuple(np.asarray(bound, np.float64).reshape(-1).tolist()) for bound in (low, high))
    return Space(name, tuple(space.shape or ()), str(space.dtype), low, high)


def _flat(nested: Any) -> np.ndarray:
    return np.concatenate([_flat(part) for part in nested]) if isinstance(nested, tuple | list) else np.ravel(nested)


def _shortest(bounds: tuple[float, ...]) -> tuple[float, ...]:
    return bounds[:1] if len(set(bounds)) == 1 else bounds


def _whole(floats: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns floats as integers within the range of `dtype`, which rounding takes the extremes of int64 out of."""
    limits = np.iinfo(dtype)
    numbers = [min(max(int(number), limits.min), limits.max) for number in floats.reshape(-1)]
    return np.array(numbers, dtype=dtype).reshape(floats.shape)
