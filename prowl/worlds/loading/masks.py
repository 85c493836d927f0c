"""An environment may give its action masks through a method, or under another name than `action_mask`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prowl.worlds.loading.environments import as_built
from prowl.worlds.loading.isolation import beside
from prowl.worlds.loading.portable import contact
from world_model.data.masks import MASK_NAME, as_flags, mask_under_another_name
from world_model.data.spaces import Space
from world_model.data.spec import AgentId

_USUAL_METHODS = ("action_masks", "action_mask")  # as Stable-Baselines3's MaskablePPO expects
_NO_MASK = "get_available_actions"  # Driving simulators list the actions that have an effect, and allow the others.


@dataclass(frozen=True)
class MaskSource:
    """Masks come from the method or attribute of this name or, with none, from the observations and the infos."""

    name: str | None
    agents: tuple[AgentId, ...]

    def read(self, env: Any, agent: AgentId, actions: Space, observation: Any, info: Any) -> Any:
        if self.name is None:
            flags = mask_under_another_name(observation, info, actions)
        else:
            given = beside(contact.mask_of, as_built(env), self.name, agent, self.agents)
            if self.name in _USUAL_METHODS:
                return given
            flags = as_flags(self.name, given, actions)
        if flags is None:
            raise ValueError(f"{self.name or 'its info'} gave no action mask for {agent!r}, as it did at first")
        return flags


def find_source(env: Any, actions: Mapping[AgentId, Space], observations: Any, infos: Any) -> MaskSource | None:
    """Returns the first source that gives each of these agents a mask, just after a reset."""
    agents = tuple(env.possible_agents)
    if usual := beside(contact.first_method, as_built(env), _USUAL_METHODS):
        return MaskSource(usual, agents)
    present = [agent for agent in actions if agent in observations]
    for name in (None, *_attributes(env)) if present else ():
        source = MaskSource(name, agents)
        with suppress(Exception):  # It is only named like a mask.
            if all(any(source.read(env, one, actions[one], observations[one], infos.get(one))) for one in present):
                return source
    return None


def unread_masks(env: Any, holders: list[Any]) -> list[str]:
    """Returns the names that suggest an action mask, among the environment's attributes and the holders' keys."""
    keys = (str(key) for holder in holders if isinstance(holder, Mapping) for key in holder)
    return sorted({*_attributes(env), *filter(MASK_NAME.fullmatch, keys)})


def _attributes(env: Any) -> Iterator[str]:
    names = beside(contact.attribute_names, as_built(env))
    return (name for name in names if MASK_NAME.fullmatch(name) and name != _NO_MASK and not name.startswith("_"))
