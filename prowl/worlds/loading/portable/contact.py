"""These functions touch the simulator itself. Prowl calls them through `isolation.beside`."""

from __future__ import annotations

import importlib
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

RLLIB = "ray.MultiAgentEnv"
_MASK_METHODS = ("action_masks", "action_mask")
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


def mask_method(env: Any) -> Callable[..., Any] | None:
    found = (getattr(layer, name, None) for layer in layers(env) for name in _MASK_METHODS)
    return next(filter(callable, found), None)


def mask_of(env: Any, agent: Any, agents: Sequence[Any]) -> Any:
    """The method may take the agent, or give the masks of all agents, in a dict or in the order of `agents`."""
    method: Any = mask_method(env)
    if any(parameter.default is parameter.empty for parameter in inspect.signature(method).parameters.values()):
        return method(agent)
    masks = method()
    if isinstance(masks, Mapping) and (agent in masks or len(agents) > 1):
        return masks.get(agent)
    return masks if len(agents) == 1 else masks[agents.index(agent)]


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
