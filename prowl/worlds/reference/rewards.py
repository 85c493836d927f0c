"""`world.reward` names a user's function that replaces the simulator's reward.

Episodes keep the simulator's own reward and each step's infos, so another function can be applied to them later.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prowl.errors import ProwlError
from prowl.worlds.loading.user_functions import import_function, takes
from prowl.worlds.reference.reading import read_reward
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.data.timeline import Timeline
from world_model.simulation.views import views_of

RewardFunction = Callable[[Any, Any, float, dict[str, float]], float]
_ARGUMENTS = ("observation", "action", "reward", "info")


def load_reward(target: str | None, folder: Path) -> RewardFunction | None:
    """Imports the function that `world.reward` names, and checks its arguments."""
    if not target:
        return None
    function = import_function("world.reward", target, folder)
    if not takes(function, _ARGUMENTS):
        raise ProwlError(f"world.reward must take ({', '.join(_ARGUMENTS)}), and {target} doesn't.")
    return function


def with_reward(spec: WorldSpec, episode: Episode, function: RewardFunction | None) -> Episode:
    """Returns the episode as this function pays it or, with None, as the simulator did."""
    original = episode.rewards if episode.simulator_rewards is None else episode.simulator_rewards
    if function is None:
        return replace(episode, rewards=original, simulator_rewards=None)
    timeline, rewards = Timeline(spec, [episode]), np.zeros_like(original)
    after = timeline.states(timeline.transitions + 1)
    for view in views_of(spec):
        role, seen_TGO = view.role, view(after).numpy()
        for step, seat in np.argwhere(episode.alive[:-1, role.slots]):
            slot = role.slots[seat]
            fields = ((name, float(values[step, slot])) for name, values in episode.step_infos.items())
            info = {name: value for name, value in fields if not math.isnan(value)}
            observation = role.observations.unflatten(seen_TGO[step, seat], clip=False)
            action = role.actions.unflatten(episode.actions[step, slot, : role.actions.width])
            try:
                paid = function(observation, action, float(original[step, slot]), info)
                rewards[step, slot] = read_reward(spec.entities[slot].name, paid)
            except Exception as error:
                raise ProwlError(
                    f"world.reward failed at step {step + 1} of an episode: {type(error).__name__}: {error}. "
                    f"The fields of that step's info: {', '.join(info) or 'none'}."
                ) from error
    return replace(episode, rewards=rewards, simulator_rewards=original)
