"""`world.variants` lists sets of `world.kwargs`. This module names them, checks them and lays them over the rest."""

import re
from collections.abc import Mapping
from typing import Any

from prowl.config.schema import COMPILED, NO_REFERENCE
from prowl.config.world import WorldConfig
from prowl.errors import ConfigError

KEY = "world.variants"
MAX_VARIANTS, MAX_NAME = 32, 60
_EXAMPLE = "'world.variants=[{g: 5}, {g: 10}]', or world.variants.moon.g=1.6 world.variants.earth.g=9.8"


class Listed(dict[str, Any]):
    """These variants were given as a list. So they replace those of earlier layers, where named ones are added."""


def named(variants: list[Any]) -> Listed:
    """Names each variant of a list after the arguments in which it differs from the others, as in `g=5`."""
    if not all(isinstance(kwargs, dict) for kwargs in variants):
        raise ConfigError(f"Each item of {KEY} must be a group of arguments, as in {_EXAMPLE}.")
    flat, found = [flattened(kwargs) for kwargs in variants], Listed()
    for number, (kwargs, own) in enumerate(zip(variants, flat, strict=True), 1):
        differing = {path: value for path, value in own.items() if any(other.get(path) != value for other in flat)}
        name = ",".join(f"{path.rpartition('.')[2]}={value}" for path, value in differing.items()) or "default"
        fits = len(name) <= MAX_NAME and name not in found and re.fullmatch(r"[\w=,.+-]+", name)
        found[name if fits else f"variant_{number}"] = kwargs
    return found


def flattened(kwargs: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested arguments by their dotted paths."""
    found: dict[str, Any] = {}
    for name, value in kwargs.items():
        found |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return found


def kwargs_of(world: WorldConfig) -> dict[str, dict[str, Any]]:
    """Returns all the arguments of each variant, by its name."""
    return {name: merged(world.kwargs, own or {}) for name, own in world.variants.items()}


def merged(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Lays nested settings over others."""
    found = dict(base)
    for key, value in layer.items():
        if isinstance(value, Listed) and value == found.get(key):
            continue  # The first order is kept, because a group is named after its first variant.
        held = found.get(key) if not isinstance(value, Listed) else None
        found[key] = merged(held if isinstance(held, dict) else {}, value) if isinstance(value, dict) else value
    return found


def check(world: WorldConfig) -> None:
    if not world.variants:
        return
    if world.name == NO_REFERENCE or world.name.startswith(COMPILED):
        raise ConfigError(f"{KEY} needs a simulator that takes arguments, and world.name={world.name} isn't one.")
    for name, own in world.variants.items():
        if not isinstance(own, dict | None):
            raise ConfigError(f"{KEY}.{name} must be a group of arguments, as in {_EXAMPLE}.")
        if not re.fullmatch(rf"[\w=,.+ -]{{1,{MAX_NAME}}}", name):
            raise ConfigError(f"The variant {name!r} needs a name of up to {MAX_NAME} letters, digits and _=,.+-")
        if stray := [
            key
            for key, value in flattened(own or {}).items()
            if value is None and not key.split(".")[-1].isidentifier()
        ]:
            raise ConfigError(
                f"The variant {name!r} has the argument {stray[0]!r}, with no value. Write each as `name: value`, "
                "with a space after the colon, and write numbers with a decimal point."
            )
    if not 2 <= len(world.variants) <= MAX_VARIANTS:
        advice = " For one, set world.kwargs." * (len(world.variants) == 1)
        raise ConfigError(f"{KEY} must list from 2 to {MAX_VARIANTS} variants, not {len(world.variants)}.{advice}")
    seen: dict[str, dict[str, Any]] = {}
    for name, kwargs in kwargs_of(world).items():
        if same := [other for other in seen if seen[other] == kwargs]:
            raise ConfigError(f"The variants {same[0]!r} and {name!r} have the same arguments.")
        seen[name] = kwargs
