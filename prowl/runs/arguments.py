"""This module turns the Python values that `prowl.train` is given into settings, which are saved as JSON."""

import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prowl.config.reading import Settings, read_values
from prowl.config.schema import IN_MEMORY
from prowl.config.text_files import MAX_DEPTH
from prowl.errors import ConfigError
from prowl.imports import PACKAGES

_TAKES_CALLABLES = re.compile(
    r"world\.(name|adapter|reward)|policies\.(captures|opponent|baseline)|extensions\.\w+\.\w+"
)


def read_arguments(world: Any, settings: Any) -> tuple[list[Settings], dict[str, Callable[..., Any]]]:
    """Returns the layers of settings, and by name the callables in them that can't be imported again."""
    if not (world is None or isinstance(world, str) or callable(world)):
        raise ConfigError(
            f"The world must be a name or a callable that makes an environment, and this is a {type(world).__name__}. "
            "Pass its class, or `lambda: ...`."
        )
    if not isinstance(settings, Mapping | None):
        raise ConfigError(f'settings must be a dict, such as {{"cycles": 3}}, and not a {type(settings).__name__}.')
    callables: dict[str, Callable[..., Any]] = {}
    given = read_values(_plain(settings or {}, (), callables))
    if world is None:
        return [given], callables
    if "name" in given.get("world", {}):
        raise ConfigError("The world is given twice: as an argument, and as world.name in the settings.")
    return [given, read_values(_plain({"world.name": world}, (), callables))], callables


def _plain(value: Any, path: tuple[str, ...], callables: dict[str, Callable[..., Any]]) -> Any:
    key = ".".join(path)
    if len(path) > MAX_DEPTH:
        raise ConfigError(f"{key} nests deeper than the limit of {MAX_DEPTH}.")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _plain(part, (*path, name), callables) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part, (*path, str(index)), callables) for index, part in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.path.abspath(os.path.expanduser(value))
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if not ((callable(value) or hasattr(value, "predict")) and _TAKES_CALLABLES.fullmatch(key)):
        raise ConfigError(
            f"{key or 'settings'} can't be {value!r}. Settings are saved, so they hold only text, finite numbers, "
            "lists, and dicts whose keys are text. To give a world anything else, build it in a lambda."
        )
    if name := _importable_name(value):
        return name
    own_name = re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))
    callables[name := IN_MEMORY + (own_name if key == "world.name" else key)] = value
    return name


def _importable_name(function: Callable[..., Any]) -> str | None:
    """Returns `module:callable`, if that would give another process the same callable."""
    module, path = getattr(function, "__module__", None) or "", getattr(function, "__qualname__", "")
    # Importing a script again would run it, and during a run the names in PACKAGES mean Prowl's own.
    if module.partition(".")[0] in ("__main__", *PACKAGES) or not getattr(sys.modules.get(module), "__file__", None):
        return None
    found: object = sys.modules[module]
    for name in path.split("."):
        found = getattr(found, name, None)
    return f"{module}:{path}" if found == function else None
