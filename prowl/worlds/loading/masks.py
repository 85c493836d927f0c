"""An environment may give its action masks through a method, as Stable-Baselines3's MaskablePPO expects."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prowl.worlds.loading.environments import as_built, innermost
from world_model.data.spec import AgentId

_NAMES = ("action_masks", "action_mask")
_LOOKALIKE = re.compile(r"(get_)?((\w+_)?action_?masks?|(avail|available|legal|valid)_(agent_)?(actions|moves))")


def mask_method(env: Any) -> Callable[[AgentId], Any] | None:
    """Returns a function from an agent to its mask, if the environment or one of its wrappers has such a method.

    The method may take the agent, or give the masks of all agents, in a dict or in the order of `possible_agents`.
    """
    layers = [as_built(env)]
    while (inner := vars(layers[-1]).get("env") if hasattr(layers[-1], "__dict__") else None) is not None:
        layers.append(inner)
    found = (getattr(layer, name, None) for layer in (*layers, innermost(env)) for name in _NAMES)
    if (method := next(filter(callable, found), None)) is None:
        return None
    if any(parameter.default is parameter.empty for parameter in inspect.signature(method).parameters.values()):
        return method
    agents = list(env.possible_agents)

    def mask_of(agent: AgentId) -> Any:
        masks: Any = method()
        if isinstance(masks, Mapping) and (agent in masks or len(agents) > 1):
            return masks.get(agent)
        return masks if len(agents) == 1 else masks[agents.index(agent)]

    return mask_of


def unread_masks(env: Any, holders: Iterable[Any]) -> list[str]:
    """Returns the names that suggest an action mask, among the environment's attributes and the holders' keys."""
    keys = [str(key) for holder in holders if isinstance(holder, Mapping) for key in holder]
    return sorted({name for name in (*dir(innermost(env)), *keys) if _LOOKALIKE.fullmatch(name)})
