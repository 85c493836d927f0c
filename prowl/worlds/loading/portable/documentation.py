"""These functions read what a simulator says about itself, which live play passes on to people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import EnumMeta
from typing import Any


def action_names(env: Any) -> dict[int, str]:
    """Reads `get_action_meanings()` as in Atari, an enum `actions` as in MiniGrid, or highway-env's table."""
    if callable(meanings := getattr(env, "get_action_meanings", None)):
        found = meanings()
    else:
        found = getattr(getattr(env, "action_type", env), "actions", None)
    if isinstance(found, EnumMeta):
        members: Mapping[str, Any] = found.__members__
        found = {member.value: name for name, member in members.items()}
    pairs = found.items() if isinstance(found, Mapping) else enumerate(found if isinstance(found, Sequence) else ())
    return {int(action): name for action, name in pairs if isinstance(action, int) and isinstance(name, str)}


def docstrings(env: Any) -> list[str]:
    """Returns the docstrings of the environment's classes, without those about environments in general."""
    interfaces = ("gymnasium.core", "pettingzoo.utils", "ray.")
    return [own.__doc__ or "" for own in type(env).__mro__ if not own.__module__.startswith(interfaces)]
