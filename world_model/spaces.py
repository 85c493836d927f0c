"""Gymnasium spaces as plain data, and their values as rows of numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from world_model.errors import UnsupportedSpace
from world_model.properties import JSON_CONFIG, Column, Property, columns_of

MAX_FEATURES = 4096  # numbers in one observation, where a categorical counts once for each class
MAX_ACTION_FEATURES = 512
MAX_DEPTH = 8
_MAX_BOX_CLASSES = 16  # an integer Box with more values than this is modelled as continuous


@dataclass(frozen=True)
class Space:
    """A space that can be stored as JSON. For discrete spaces `low` and `high` are both inclusive."""

    __pydantic_config__ = JSON_CONFIG

    type: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"]
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    keys: tuple[str | int, ...] = ()
    parts: tuple["Space", ...] = ()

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
    def _bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])

    def properties(self, name: str) -> tuple[Property, ...]:
        """The properties that hold a value of this space, in the order of `flatten`."""
        if self.parts:
            named = zip(self.keys, self.parts, strict=True)
            return tuple(each for key, part in named for each in part.properties(f"{name}.{key}"))
        if not self.categorical:
            return (Property(name, size=self.width, low=_shortest(self.low), high=_shortest(self.high)),)
        counts = [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]
        if set(counts) == {2}:
            return (Property(name, "flag", size=self.width),)
        if len(set(counts)) == 1:
            return (Property(name, "categorical", size=self.width, classes=counts[0]),)
        return tuple(Property(f"{name}.{index}", "categorical", classes=n) for index, n in enumerate(counts))

    def flatten(self, value: Any) -> np.ndarray:
        if self.parts:
            return np.concatenate([part.flatten(value[key]) for key, part in zip(self.keys, self.parts, strict=True)])
        row = np.asarray(value, dtype=np.float64).reshape(-1)
        if row.size != self.width:
            raise ValueError(f"got {row.size} numbers for a {self.type} of shape {self.shape}")
        if self.categorical:
            low, high = self._bounds
            if np.count_nonzero((row < low) | (row > high)):
                raise ValueError(f"{row.tolist()} is outside its {self.type}")
            row = row - low
        return row.astype(np.float32)

    def unflatten(self, row: np.ndarray) -> Any:
        """The nearest value that the space contains."""
        if self.parts:
            pieces = np.split(row, np.cumsum([part.width for part in self.parts])[:-1])
            values = [part.unflatten(piece) for part, piece in zip(self.parts, pieces, strict=True)]
            return tuple(values) if self.type == "Tuple" else dict(zip(self.keys, values, strict=True))
        low, high = self._bounds
        numbers = np.minimum(np.maximum(row + low if self.categorical else row, low), high)
        if np.dtype(self.dtype).kind != "f":
            numbers = np.rint(numbers)
        return int(numbers[0]) if self.type == "Discrete" else numbers.astype(self.dtype).reshape(self.shape)

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """An action mask as one flag for each class of each column."""
        row = _flat(mask)
        if row.size != (expected := sum(column.classes for column in self.columns)):
            raise ValueError(f"its action mask has {row.size} flags, and its {self.type} has {expected} choices")
        return (row != 0).astype(np.float32)

    def unflatten_mask(self, row: np.ndarray) -> Any:
        """An action mask in the form that Gymnasium's `sample` takes."""
        parts = np.split(row.astype(np.int8), np.cumsum([column.classes for column in self.columns])[:-1])
        nested: list[Any] = list(parts)
        for length in reversed(self.shape):
            nested = [tuple(nested[start : start + length]) for start in range(0, len(nested), length)]
        return nested[0]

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
    return _within(MAX_FEATURES, space, f"The observation space of {owner}")


def describe_actions(space: spaces.Space[Any], owner: str) -> Space:
    where = f"The action space of {owner}"
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box):
        raise UnsupportedSpace(f"{where} is a {type(space).__name__}. Actions must be Discrete, MultiDiscrete or Box.")
    return _within(MAX_ACTION_FEATURES, space, where)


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
            f"{where} has a {type(space).__name__}. Observations must be made of Box, Discrete, MultiDiscrete, "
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


def _whole(bounds: np.ndarray, dtype: Any) -> np.ndarray:
    """Integer bounds from floats, which round the extremes of int64 out of its range."""
    limits = np.iinfo(dtype)
    numbers = [min(max(int(bound), limits.min), limits.max) for bound in bounds.reshape(-1)]
    return np.array(numbers, dtype=dtype).reshape(bounds.shape)
