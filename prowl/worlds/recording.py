"""Playing one episode in the reference, and writing it down."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prowl.worlds.players import Player
from prowl.worlds.reference import Outcome, Reference
from world_model.episode import Episode
from world_model.spec import AgentId, WorldSpec

_CHECK_VIEWS_EVERY = 10
_MAX_INFO_FIELDS = 32


def record(
    reference: Reference,
    player: Player,
    seed: int,
    limit: int,
    count: Callable[[], None],
    options: dict[str, Any] | None = None,
) -> Episode:
    """Plays from the reset of `seed` until the episode ends, or truncates it after `limit` steps."""
    spec = reference.spec
    participants = len(spec.participants)
    frame = reference.reset(seed, options)
    player.begin(seed)
    frames, joint_actions = [frame], []
    outcomes: list[Outcome] = []
    totals: dict[str, float] = {}
    while frame.observations and len(outcomes) < limit:
        actions = player.act(frame)
        joint = np.zeros((participants, spec.action_width), np.float32)
        for slot, entity in enumerate(spec.participants):
            if entity.name in actions:
                space = spec.role_of[entity.name].actions
                joint[slot, : space.width] = space.flatten(actions[entity.name])
        outcomes.append(reference.step(actions, count))
        joint_actions.append(joint)
        _add_infos(totals, spec, outcomes[-1].frame.infos)
        frames.append(frame := outcomes[-1].frame)
        if len(outcomes) % _CHECK_VIEWS_EVERY == 1:
            reference.check_views(frame)

    alive, truncated = np.stack([each.alive for each in frames]), np.stack([each.truncated for each in outcomes])
    if frame.observations:
        truncated[-1] |= alive[-1, :participants]
    else:
        alive[-1, :participants] = truncated[-1]
    return Episode(
        values=np.stack([each.values for each in frames]),
        alive=alive,
        actions=np.stack(joint_actions),
        rewards=np.stack([each.rewards for each in outcomes]),
        terminated=np.stack([each.terminated for each in outcomes]),
        truncated=truncated,
        tiles=frame.tiles,
        seed=seed,
        infos=totals,
    )


def _add_infos(totals: dict[str, float], spec: WorldSpec, infos: Mapping[AgentId, Any]) -> None:
    """Sums each numeric or true-or-false field over the agents of each team."""
    for entity in spec.participants:
        info = infos.get(entity.name)
        for name, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, int | float | np.integer | np.floating | np.bool_) and math.isfinite(value):
                key = f"{name} ({entity.team})" if entity.team else str(name)
                if key in totals or len(totals) < _MAX_INFO_FIELDS:
                    totals[key] = totals.get(key, 0.0) + float(value)
