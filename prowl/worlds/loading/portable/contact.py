"""These functions touch the simulator itself. Prowl calls them through `isolation.beside`."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

RLLIB = "ray.MultiAgentEnv"
_UPDATE_SWITCHES = ("_update_running_mean", "update_running_mean", "training", "update")
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def class_names(thing: Any) -> list[str]:
    """Returns the classes that a class or an object is of, as in `gymnasium.Env`. It imports none of them."""
    bases = (thing if isinstance(thing, type) else type(thing)).__mro__
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases]


def module_of(thing: Any) -> str:
    return type(thing).__module__


def layers(env: Any) -> Iterator[Any]:
    """Yields the environment and each one that it wraps, from the outside in."""
    yield env
    attributes = getattr(env, "__dict__", {})
    inner = attributes.get("env", attributes.get("aec_env"))
    if inner is not None:
        yield from layers(inner)
    elif getattr(env, "unwrapped", env) is not env:
        yield env.unwrapped


def reset(env: Any, seed: int | None, options: dict[str, Any] | None) -> Any:
    """Resets an environment, whose `reset` may lack `options` or `seed`. It passes options only if there are some."""
    arguments: dict[str, Any] = {"options": options} if options else {}
    if _takes_a_seed(env.reset):
        arguments["seed"] = seed
    elif seed is not None and "gymnasium.Env" in class_names(env):
        env.np_random = np.random.default_rng(seed)
    return env.reset(**arguments)


def _takes_a_seed(method: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(method, follow_wrapped=False).parameters
    except ValueError:  # A method in native code may have no signature.
        return True
    return "seed" in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def step(env: Any, actions: Any) -> Any:
    return env.step(actions)


def step_and_list_agents(env: Any, actions: Any) -> tuple[Any, list[Any]]:
    """Does both in one round trip."""
    return env.step(actions), list(env.agents)


def attribute_names(env: Any) -> list[str]:
    return sorted({name for layer in layers(env) for name in dir(layer)})


def first_method(env: Any, names: Sequence[str]) -> str | None:
    return next((name for layer in layers(env) for name in names if callable(getattr(layer, name, None))), None)


def mask_of(env: Any, name: str, agent: Any, agents: Sequence[Any]) -> Any:
    """A method may take the agent. Otherwise it gives all the masks, in a dict or in the order of `agents`."""
    masks = next(getattr(layer, name) for layer in layers(env) if hasattr(layer, name))
    if callable(masks):
        if any(parameter.default is parameter.empty for parameter in inspect.signature(masks).parameters.values()):
            return masks(agent)
        masks = masks()
    if isinstance(masks, Mapping) and (agent in masks or len(agents) > 1):
        return masks.get(agent)
    return masks if len(agents) == 1 else masks[agents.index(agent)]


def running_normaliser(env: Any) -> str | None:
    """Returns the name of a wrapper that keeps a running mean and spread, and isn't frozen."""
    for wrapper in list(layers(env))[:-1]:
        own = {name: value for name, value in vars(wrapper).items() if name not in ("env", "aec_env")}
        fields = ({name.strip("_") for name in getattr(holder, "__dict__", ())} for holder in (wrapper, *own.values()))
        frozen = any(own.get(switch) is False for switch in _UPDATE_SWITCHES)
        if not frozen and any({"mean", "count"} <= names and names & {"var", "std", "m2", "M2"} for names in fields):
            return type(wrapper).__name__
    return None


def definitions(env: Any, name: str) -> list[tuple[str, str, str]]:
    """Returns the module, the file and the name of the environment's classes, and of the factory that `name` names."""
    pairs = [(kind.__module__, kind.__qualname__) for layer in layers(env) for kind in type(layer).__mro__]
    module, _, factory = name.partition(":")
    pairs += [(module, own) for own in ([factory] if factory else ["parallel_env", "env"])]
    files = ((module, getattr(sys.modules.get(module), "__file__", None), own) for module, own in pairs)
    return [(module, os.path.abspath(file), own.partition(".")[0]) for module, file, own in files if file]


def summary_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    return f"{type(error).__name__}: {error}"


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Returns the error's traceback, without the frames of Prowl and of Python's import machinery."""
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith((_PACKAGE, "<frozen", *importlib.__path__))]


def place_of(error: BaseException) -> str:
    """Returns the last line of the simulator's traceback, to follow the error's summary."""
    return "".join(f"\n{line}".rstrip() for line in traceback.format_list(own_frames(error)[-1:]))
