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
    """

    __pydantic_config__ = JSON_CONFIG

    name: str
    type: Literal["continuous", "categorical", "flag"] = "continuous"
    size: int = 1
    classes: int = 0
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    static: bool = False

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            if isinstance(bound := getattr(self, name), Real):
                object.__setattr__(self, name, (float(bound),))
        if self.size < 1:
            raise SpecError(f"Property {self.name!r} needs a size of 1 or more.")
        if (self.type == "categorical") != (self.classes > 0):
            raise SpecError(f"Property {self.name!r} must give `classes` if, and only if, it is categorical.")
        if not {len(self.low), len(self.high)} <= {1, self.size}:
            raise SpecError(f"Property {self.name!r} needs one bound, or one for each of {self.size} components.")


@dataclass(frozen=True)
class Column:
    """One component of a property. It is continuous when `classes` is 0."""

    name: str
    property: str
    classes: int
    low: float
    high: float


def columns_of(properties: Iterable[Property]) -> tuple[Column, ...]:
    return tuple(
        Column(
            name=each.name if each.size == 1 else f"{each.name}[{index}]",
            property=each.name,
            classes=2 if each.type == "flag" else each.classes,
            low=each.low[index % len(each.low)],
            high=each.high[index % len(each.high)],
        )
        for each in properties
        for index in range(each.size)
    )
