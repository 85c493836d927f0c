"""An environment may give its action masks through a method, as Stable-Baselines3's MaskablePPO expects."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prowl.worlds.loading.environments import as_built, innermost
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact
from world_model.data.spec import AgentId

_LOOKALIKE = re.compile(r"(get_)?((\w+_)?action_?masks?|(avail|available|legal|valid)_(agent_)?(actions|moves))")


def mask_method(env: Any) -> Callable[[AgentId], Any] | None:
    """Returns a function from an agent to its mask, if the environment or one of its wrappers has such a method."""
    built, agents = as_built(env), list(env.possible_agents)
    if beside(contact.mask_method, built) is None:
        return None
    return lambda agent: beside(contact.mask_of, built, agent, agents)


def unread_masks(env: Any, holders: Iterable[Any]) -> list[str]:
    """Returns the names that suggest an action mask, among the environment's attributes and the holders' keys."""
    keys = [str(key) for holder in holders if isinstance(holder, Mapping) for key in holder]
    return sorted({name for name in (*dir(innermost(env)), *keys) if _LOOKALIKE.fullmatch(name)})
