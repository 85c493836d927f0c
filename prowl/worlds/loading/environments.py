"""This module builds the environment that `world.name` names, and the adapter that `world.adapter` names."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prowl.config.schema import COMPILED, IN_MEMORY, NO_REFERENCE
from prowl.errors import ProwlError, ReferenceFault
from prowl.imports import user_folder
from prowl.worlds import in_memory, tag
from prowl.worlds.adapter import EntityAdapter
from prowl.worlds.loading.isolation import SimulatorError, SimulatorProcess, adapter_beside, beside
from prowl.worlds.loading.portable import contact, names
from prowl.worlds.loading.rllib_env import RllibEnv
from prowl.worlds.loading.single_agent import SingleAgentEnv
from prowl.worlds.loading.tuple_agents import TupleAgentsEnv, has_tuple_agents

NO_REFERENCE_MESSAGE = "This needs a reference, and with world.name=captures there are only recordings."
_OWN_PYTHON = "If it needs other packages than Prowl's, install it apart and set world.python=VENV/bin/python."
_TAG_MODULE = "mpe2.simple_tag.simple_tag"


def build_env(
    name: str, kwargs: Mapping[str, Any], folder: Path, tuples: str = "auto", process: SimulatorProcess | None = None
) -> Any:
    """Builds the named world as a PettingZoo parallel environment. A user's module is looked for in `folder`.

    Given a process, the simulator is built there, and the environment holds a stand-in for it.
    """
    with user_folder(folder):
        try:
            made = (process or names).build(name, kwargs, _own_factory(name))
        except ProwlError:
            raise
        except (Exception, SystemExit) as error:
            raise ReferenceFault(_build_failure(name, kwargs, error, process)) from error
    classes = beside(contact.class_names, made)
    if contact.RLLIB in classes:  # it is a Gymnasium environment too
        return RllibEnv(made)
    if "gymnasium.Env" in classes:
        env: Any = made  # It may be a stand-in for one in another process.
        return TupleAgentsEnv(env) if has_tuple_agents(env, tuples) else SingleAgentEnv(env)
    return made


def _build_failure(name: str, kwargs: Mapping[str, Any], error: BaseException, process: SimulatorProcess | None) -> str:
    python = process and process.python
    advice = f"That was with world.python={python}." if python else _OWN_PYTHON
    if isinstance(error, names.Refusal):
        return f"{error} {advice}" if python or isinstance(error, names.NotInstalled) else str(error)
    given = f" with world.kwargs {', '.join(kwargs)}" if kwargs else ""
    return f"Building world {name!r}{given} failed: {described(error)}{contact.place_of(error)}\n{advice}"


def described(error: BaseException) -> str:
    """Returns an error of the user's code as text for a message."""
    return str(error) if isinstance(error, SimulatorError) else contact.summary_of(error)


def as_built(env: Any) -> Any:
    """Returns the environment without Prowl's own wrapper."""
    return env.env if isinstance(env, SingleAgentEnv | TupleAgentsEnv | RllibEnv) else env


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
        is_tag = beside(contact.module_of, inner) == _TAG_MODULE and set(kwargs) <= tag.SUPPORTED_KWARGS
        if not is_tag:
            return getattr(inner, "entity_adapter", None)
        choice = f"{tag.__name__}:{tag.TagAdapter.__name__}"
    if ":" not in choice:
        raise ReferenceFault(f"world.adapter is {choice!r}. It must be auto, none or module:callable.")
    with user_folder(folder):
        try:
            return adapter_beside(as_built(env), choice) or attribute(choice)()
        except ReferenceFault:
            raise
        except (Exception, SystemExit) as error:
            raise ReferenceFault(f"Building adapter {choice!r} failed: {described(error)}") from error


def _own_factory(name: str) -> Callable[..., Any] | None:
    """Returns the factory of a world that only Prowl can find."""
    if name == NO_REFERENCE:
        raise ReferenceFault(NO_REFERENCE_MESSAGE)
    if name.startswith(COMPILED):
        from prowl.worlds.compiled import CompiledEnv

        return CompiledEnv
    if name == "arena":
        from prowl.worlds.arena import parallel_env

        return parallel_env
    return in_memory.find(name) if name.startswith(IN_MEMORY) else None


def attribute(target: str) -> Any:
    try:
        return in_memory.find(target) if target.startswith(IN_MEMORY) else names.find(target)
    except names.Refusal as refusal:
        raise ReferenceFault(str(refusal)) from None
