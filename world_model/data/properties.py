"""Typed properties, and the numeric columns that they occupy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from pydantic import ConfigDict

from world_model.errors import SpecError

# Strict JSON has no infinity, and bounds often do.
JSON_CONFIG = ConfigDict(ser_json_inf_nan="strings")


@dataclass(frozen=True)
class Property:
    """One named quantity of an entity, with `size` components.

    A categorical component is stored as its class index and a flag as 0 or 1. `low` and `high`
    bound a continuous property, by one number for all components or one for each. A `static`
    property keeps its value through an episode and isn't predicted.

    The state is float32, in which small steps vanish from large numbers such as map coordinates. So a continuous
    property is stored as its value minus its `origin`. Its bounds are in the user's units, like the origin.
    """

    __pydantic_config__ = JSON_CONFIG

    name: str
    type: Literal["continuous", "categorical", "flag"] = "continuous"
    size: int = 1
    classes: int = 0
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    static: bool = False
    origin: tuple[float, ...] = (0.0,)

    def __post_init__(self) -> None:
        for name in ("low", "high", "origin"):
            if isinstance(bound := getattr(self, name), Real):
                object.__setattr__(self, name, (float(bound),))
        if self.size < 1:
            raise SpecError(f"Property {self.name!r} needs a size of 1 or more.")
        if (self.type == "categorical") != (self.classes > 0):
            raise SpecError(f"Property {self.name!r} must give `classes` if, and only if, it is categorical.")
        if not {len(self.low), len(self.high)} <= {1, self.size}:
            raise SpecError(f"Property {self.name!r} needs one bound, or one for each of {self.size} components.")
        if len(self.origin) not in (1, self.size) or (any(self.origin) and self.type != "continuous"):
            raise SpecError(f"Property {self.name!r} can have an origin only for each of its continuous components.")


@dataclass(frozen=True)
class Column:
    """One component of a property. It is continuous when `classes` is 0.

    Its bounds are those of the stored number. Adding `origin` to that number gives the user's own.
    """

    name: str
    property: str
    classes: int
    low: float
    high: float
    origin: float = 0.0


def columns_of(properties: Iterable[Property]) -> tuple[Column, ...]:
    return tuple(_column(prop, index) for prop in properties for index in range(prop.size))


def _column(prop: Property, index: int) -> Column:
    low, high, origin = (numbers[index % len(numbers)] for numbers in (prop.low, prop.high, prop.origin))
    name = prop.name if prop.size == 1 else f"{prop.name}[{index}]"
    return Column(name, prop.name, 2 if prop.type == "flag" else prop.classes, low - origin, high - origin, origin)
