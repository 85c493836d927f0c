"""The saved settings of a workspace of format 1 are brought up to date as they are read."""

import copy
import math
from typing import Any

_REMOVED = {"agents": ("curriculum", "novelty"), "promotion": ("evidence",)}
# Its defaults for cycles and budget.per_cycle, by preset. The budget is their product, so they must not change.
_SCHEDULES = {
    "dense": {"smoke": (1, 1000), "quick": (10, 2000), "full": (25, 2000), "gpu": (50, 2000)},
    "entities": {"smoke": (1, 1000), "quick": (3, 4000), "full": (3, 10_000), "gpu": (12, 25_000)},
}


def upgraded(preset: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Drops the settings that are gone, and spells out the number and size of the cycles that the workspace had."""
    settings = {key: value for key, value in copy.deepcopy(saved).items() if key != "gate"}
    for section, names in _REMOVED.items():
        if section in settings:
            settings[section] = {name: value for name, value in settings[section].items() if name not in names}
    if "layers" not in (model := settings.get("model", {})):  # It hasn't begun.
        return settings
    is_dense, budget = model.get("architecture") == "dense", settings.setdefault("budget", {})
    cycles, per_cycle = _SCHEDULES["dense" if is_dense else "entities"][preset]
    cap, given = budget.get("real_steps"), settings.get("cycles")
    if isinstance(cap, int) and is_dense and preset != "smoke" and not given:
        per_cycle = min(per_cycle, round(9 * math.sqrt(cap)))
    else:
        cycles = settings.setdefault("cycles", cycles)
        per_cycle = math.ceil(cap / cycles) if isinstance(cap, int) and isinstance(cycles, int) else per_cycle
    budget.setdefault("per_cycle", per_cycle)
    return settings
