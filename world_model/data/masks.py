"""Simulators give action masks under many names, either as flags or as the indices of the legal actions."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from world_model.data.spaces import Space

MASK_NAME = re.compile(
    r"(get_)?((?!invalid|illegal)(\w+_)?action_?masks?|(avail|available|legal|valid|allowed)_(agent_)?(actions?|moves)"
    r"(_masks?)?|(legal|valid)_masks?)"
)


def mask_under_another_name(observation: Any, info: Any, actions: Space) -> np.ndarray | None:
    """Returns the flags of the first entry of an observation or an info that is named like a mask and is one."""
    holders = (holder for holder in (observation, info) if isinstance(holder, Mapping))
    named = ((str(key), value) for holder in holders for key, value in holder.items() if MASK_NAME.fullmatch(str(key)))
    return next((flags for name, value in named if (flags := as_flags(name, value, actions)) is not None), None)


def as_flags(name: str, value: Any, actions: Space) -> np.ndarray | None:
    """Returns one flag for each choice, or None if the value can be read neither as flags nor as indices."""
    try:
        numbers = np.asarray(sorted(value) if isinstance(value, set | frozenset) else value)
    except (TypeError, ValueError):
        return None
    if numbers.dtype.kind not in "biuf" or not numbers.ndim:
        return None
    # With two choices, [0, 1] could be either. A plain list of "legal" or "valid" actions holds indices.
    lists_both = numbers.dtype.kind == "i" and not isinstance(value, np.ndarray) and numbers.tolist() == [0, 1]
    is_indices = lists_both and not re.search("mask|avail_", name)
    if numbers.size == sum(actions.choices) and np.isin(numbers, (0, 1)).all() and not is_indices:
        return numbers.ravel().astype(np.int8)
    every = np.arange(sum(actions.choices)) + (actions.low[0] if actions.type == "Discrete" else np.nan)
    return np.isin(every, numbers).astype(np.int8) if numbers.ndim == 1 and np.isin(numbers, every).all() else None
