"""This module builds the environment that `world.name` names, and the adapter that `world.adapter` names."""

import difflib
import importlib
import importlib.util
import math
import pkgutil
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from pettingzoo.utils.conversions import aec_to_parallel

from prowl.config.schema import COMPILED, IN_MEMORY, NO_REFERENCE
from prowl.errors import ReferenceFault
from prowl.imports import user_folder
from prowl.worlds import in_memory, tag
from prowl.worlds.adapter import EntityAdapter
from prowl.worlds.loading import registries, rllib_env
from prowl.worlds.loading.single_agent import SingleAgentEnv
from prowl.worlds.loading.tuple_agents import TupleAgentsEnv, has_tuple_agents

_FORMS = (
    "arena, an environment module (mpe2.simple_tag_v4), a PettingZoo or Gymnasium id (CartPole-v1), "
    "package:Id for an id that importing a package registers (my_package:MyWorld-v0), or module:callable"
)
_MODULES = ("gymnasium_robotics.mamujoco_v1",)  # These are suggested, though no registry lists them.

NO_REFERENCE_MESSAGE = "This needs a reference, and with world.name=captures there are only recordings."


def build_env(name: str, kwargs: Mapping[str, Any], folder: Path, tuples: str = "auto") -> Any:
    """Builds the named world as a PettingZoo parallel environment. A user's module is looked for in `folder`."""
    with user_folder(folder):
        try:
            made = rllib_env.call(_factory(name), kwargs)
        except ReferenceFault:
            raise
        except (Exception, SystemExit) as error:
            given = f" with world.kwargs {', '.join(kwargs)}" if kwargs else ""
            raise ReferenceFault(f"Building world {name!r}{given} failed: {described(error)}") from error
    if rllib_env.is_rllib(type(made)):  # it is a Gymnasium environment too
        return rllib_env.RllibEnv(made)
    if isinstance(made, gymnasium.Env):
        return TupleAgentsEnv(made) if has_tuple_agents(made, tuples) else SingleAgentEnv(made)
    if isinstance(made, pettingzoo.AECEnv):
        if not getattr(made, "metadata", {}).get("is_parallelizable"):
            made.close()
            raise _turn_based(name)
        return aec_to_parallel(made)
    if not all(hasattr(made, method) for method in ("reset", "step", "observation_space", "action_space", "close")):
        raise ReferenceFault(
            f"World {name!r} gave a {type(made).__name__}, not a PettingZoo, Gymnasium or RLlib environment."
        )
    return made


def _turn_based(name: str) -> ReferenceFault:
    return ReferenceFault(f"World {name!r} is turn-based (an AECEnv). Prowl needs a parallel environment.")


def described(error: BaseException) -> str:
    """Returns an error of the user's code as text for a message."""
    return (
        f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    )


def as_built(env: Any) -> Any:
    """Returns the environment without Prowl's own wrapper."""
    return env.env if isinstance(env, SingleAgentEnv | TupleAgentsEnv | rllib_env.RllibEnv) else env


def innermost(env: Any) -> Any:
    return getattr(as_built(env), "unwrapped", as_built(env))


def own_time_limit(env: Any) -> int | None:
    """Returns the steps after which the environment truncates an episode, if it declares them."""
    inner = innermost(env)
    declared = (
        getattr(getattr(env, "unwrapped", env), "max_cycles", None),  # PettingZoo, and Gymnasium's TimeLimit
        getattr(getattr(getattr(inner, "single_agent_env", None), "spec", None), "max_episode_steps", None),  # MaMuJoCo
        getattr(getattr(inner, "_env", None), "_step_limit", None),  # dm_control
    )
    limits = (math.ceil(limit) for limit in declared if isinstance(limit, int | float) and 0 < limit < math.inf)
    return next(limits, None)


def build_adapter(choice: str, env: Any, kwargs: Mapping[str, Any], folder: Path) -> EntityAdapter | None:
    """`auto` takes the environment's own `entity_adapter` attribute, or a built-in adapter that fits."""
    if choice == "none":
        return None
    if choice == "auto":
        inner = innermost(env)
        is_tag = type(inner).__module__ == "mpe2.simple_tag.simple_tag" and set(kwargs) <= tag.SUPPORTED_KWARGS
        return tag.TagAdapter() if is_tag else getattr(inner, "entity_adapter", None)
    if ":" not in choice:
        raise ReferenceFault(f"world.adapter is {choice!r}. It must be auto, none or module:callable.")
    with user_folder(folder):
        try:
            return attribute(choice)()
        except ReferenceFault:
            raise
        except (Exception, SystemExit) as error:
            raise ReferenceFault(f"Building adapter {choice!r} failed: {described(error)}") from error


def _factory(name: str) -> Callable[..., Any]:
    if name == NO_REFERENCE:
        raise ReferenceFault(NO_REFERENCE_MESSAGE)
    if name.startswith(COMPILED):
        from prowl.worlds.compiled import CompiledEnv

        return CompiledEnv
    if name == "arena":
        from prowl.worlds.arena import parallel_env

        return parallel_env
    if re.split(r"[.:]", name)[0] in registries.PACKAGES:
        registries.without_display()
    if ":" in name:
        module, _, rest = name.partition(":")
        if all(part.isidentifier() for part in rest.split(".")):
            return attribute(name)
        _import(module)  # Gymnasium's `module:Id-v0`: importing it registers the id
        name = rest
    if name in gymnasium.registry:
        return lambda **kwargs: gymnasium.make(name, **kwargs)
    if found := _module(name):
        for factory in ("parallel_env", "env"):
            if callable(getattr(found, factory, None)):
                return getattr(found, factory)
        raise ReferenceFault(f"Module {name!r} has no parallel_env(). Name its factory, as in {name}:make_env.")
    try:
        pettingzoo.spec("parallel", name)
    except (PettingZooRegistryError, ValueError):
        if name in pettingzoo.aec_registry:
            raise _turn_based(name) from None
        if "." not in name and registries.register(name):
            return lambda **kwargs: gymnasium.make(name, **kwargs)
        raise ReferenceFault(f"There is no world {name!r}.{_suggestion(name)} world.name takes {_FORMS}.") from None
    return lambda **kwargs: pettingzoo.make("parallel", name, **kwargs)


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
    known = ["arena", *gymnasium.registry, *pettingzoo.parallel_registry, *_MODULES]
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
        dotted = module.removeprefix("./").removesuffix(".py").replace("/", ".")
        hint = f" Name it as a module, and not as a file: {dotted}." * (dotted != module)
        raise ReferenceFault(f"There is no module {module!r} in the current folder, on PYTHONPATH or installed.{hint}")
    return importlib.import_module(module)


def attribute(target: str) -> Any:
    if target.startswith(IN_MEMORY):
        return in_memory.find(target)
    module, _, path = target.partition(":")
    found = _import(module)
    for part in path.split("."):
        if not hasattr(found, part):
            raise ReferenceFault(f"Module {module!r} has no {path!r}.")
        found = getattr(found, part)
    return found
