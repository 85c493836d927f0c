"""This module finds and calls the factory that `world.name` names."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from . import registries
from .contact import RLLIB, class_names

_FORMS = (
    "arena, an environment module (mpe2.simple_tag_v4), a PettingZoo or Gymnasium id (CartPole-v1), "
    "package:Id for an id that importing a package registers (my_package:MyWorld-v0), or module:callable"
)
_MODULES = ("gymnasium_robotics.mamujoco_v1",)  # These are suggested, though no registry lists them.
_CONFIG_NAMES = ("config", "env_config", "cfg", "ctx", "_")
_TURN_BASED = "World {!r} is turn-based (an AECEnv). Prowl needs a parallel environment."


class Refusal(Exception):
    """The name or the environment can't be used. The message is for the user."""


class NotInstalled(Refusal):
    """This Python has no such module."""


def build(name: str, kwargs: Mapping[str, Any], factory: Callable[..., Any] | None = None) -> Any:
    """Builds the environment, with the factory of that name unless one is given."""
    made = _call(factory or _factory(name), kwargs)
    if "pettingzoo.AECEnv" in class_names(made):
        from pettingzoo.utils.conversions import aec_to_parallel

        if not getattr(made, "metadata", {}).get("is_parallelizable"):
            made.close()
            raise Refusal(_TURN_BASED.format(name))
        return aec_to_parallel(made)
    is_env = all(hasattr(made, method) for method in ("reset", "step", "observation_space", "action_space", "close"))
    if not (is_env or "gymnasium.Env" in class_names(made)):
        raise Refusal(f"World {name!r} gave a {type(made).__name__}, not a PettingZoo, Gymnasium or RLlib environment.")
    return made


def find(target: str) -> Any:
    """Returns what `module:attribute` names."""
    module, _, path = target.partition(":")
    found = _import(module)
    for part in path.split("."):
        if not hasattr(found, part):
            raise Refusal(f"Module {module!r} has no {path!r}.")
        found = getattr(found, part)
    return found


def _call(factory: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
    """RLlib's environments and their creators take all their settings as one dict."""
    try:
        signature = inspect.signature(factory)
    except ValueError:
        return factory(**kwargs)
    first = next(iter(signature.parameters), None)
    if first not in _CONFIG_NAMES or first in kwargs:
        return factory(**kwargs)
    if _binds(signature, kwargs) and RLLIB not in class_names(factory):
        return factory(**kwargs)
    if not _exists("ray"):
        return factory(dict(kwargs))
    from ray.rllib.env.env_context import EnvContext

    return factory(EnvContext(dict(kwargs), worker_index=0, num_workers=0))


def _binds(signature: inspect.Signature, kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(**kwargs)
    except TypeError:
        return False
    return True


def _factory(name: str) -> Callable[..., Any]:
    if re.split(r"[.:]", name)[0] in registries.PACKAGES:
        registries.without_display()
    if ":" in name:
        module, _, rest = name.partition(":")
        if all(part.isidentifier() for part in rest.split(".")):
            return find(name)
        _import(module)  # Gymnasium's `module:Id-v0`: importing it registers the id
        name = rest
    if name in _registry("gymnasium", "registry"):
        return partial(_import("gymnasium").make, name)
    if found := _module(name):
        for factory in ("parallel_env", "env"):
            if callable(getattr(found, factory, None)):
                return getattr(found, factory)
        raise Refusal(f"Module {name!r} has no parallel_env(). Name its factory, as in {name}:make_env.")
    if _registry("pettingzoo", "parallel_registry"):
        import pettingzoo
        from pettingzoo.env_registry.exceptions import PettingZooRegistryError

        with suppress(PettingZooRegistryError, ValueError):
            pettingzoo.spec("parallel", name)
            return lambda **kwargs: pettingzoo.make("parallel", name, **kwargs)
        if name in pettingzoo.aec_registry:
            raise Refusal(_TURN_BASED.format(name))
    if "." not in name and registries.register(name):
        return partial(_import("gymnasium").make, name)
    raise Refusal(f"There is no world {name!r}.{_suggestion(name)} world.name takes {_FORMS}.")


def _registry(package: str, name: str) -> Mapping[str, Any]:
    """Returns a package's registry of ids, which is empty if the package is missing or too old to have one."""
    return getattr(_import(package), name, {}) if _exists(package) else {}


def _module(name: str) -> ModuleType | None:
    """Returns the module of this name, which may also be one that a package only re-exports."""
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    if _exists(name):
        return importlib.import_module(name)
    package, _, last = name.rpartition(".")
    found = getattr(_import(package), last, None) if package and _exists(package) else None
    return found if isinstance(found, ModuleType) else None


def _suggestion(name: str) -> str:
    if missing := registries.likely_package(name):
        return f" It looks like an id of the package {missing}, which isn't installed."
    known = ["arena", *_registry("gymnasium", "registry"), *_registry("pettingzoo", "parallel_registry"), *_MODULES]
    package, _, last = name.rpartition(".")
    if package and _exists(package) and callable(getattr(_import(package), last, None)):
        return f" Did you mean {package}:{last}?"
    for searched in filter(_exists, [package or "mpe2"]):
        modules = pkgutil.iter_modules(getattr(_import(searched), "__path__", []))
        known += [f"{searched}.{module.name}" for module in modules]
    prefixed = [world for world in known if re.fullmatch(rf".+[./]{re.escape(name)}([-_]v\d+)?", world)]
    close = prefixed or difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return f" Did you mean {close[0]}?" if close else ""


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def _import(module: str) -> Any:
    if not _exists(module):
        dotted = re.sub(r"^\./|\.py$", "", module).replace("/", ".")
        hint = f" Name it as a module, and not as a file: {dotted}." * (dotted != module)
        raise NotInstalled(f"There is no module {module!r} in the current folder, on PYTHONPATH or installed.{hint}")
    return importlib.import_module(module)
