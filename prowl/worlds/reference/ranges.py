"""This module fits a spec to the ranges that a simulator's numbers really have, whatever it declares."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prowl.errors import ReferenceFault
from world_model.data.episode import Episode
from world_model.data.spaces import Space
from world_model.data.spec import AgentId, WorldSpec
from world_model.data.state import ABSENT
from world_model.data.timeline import Timeline
from world_model.simulation.views import views_of

LARGEST = 1e16  # the squares of larger numbers overflow float32 in training
LARGE = 1e4  # from here on, float32 can't resolve a thousandth
_PRECISE = 16.0  # from here on, it can't resolve a millionth, which in degrees is ten centimetres
_JITTER = 1e-11  # A smaller relative change is the rounding error of float64 itself.
_ROUNDED_STEPS, _MOST_LOST = 50, 0.1
_TOLERANCE, _VIEWED_STATES = 1e-4, 500
_LOG = logging.getLogger(__name__)

Observations = Mapping[AgentId, Any]


def choose_origins(
    spaces: Mapping[AgentId, Space], first: Observations, more: Callable[[], Sequence[Observations]]
) -> dict[Space, Space]:
    """Returns each observation space, with an origin in the columns that vary little around a large number.

    `more` gives the observations of further resets, and is called only if the first ones have such a number.
    """

    def rows(space: Space, resets: Sequence[Observations]) -> np.ndarray:
        values = (seen[name] for seen in resets for name in seen if spaces.get(name) == space)
        return np.array([space.flatten(value, np.float64) for value in values]).reshape(-1, space.width)

    def origins(rows_BO: np.ndarray) -> np.ndarray:
        if not len(rows_BO) or not (np.abs(rows_BO) < 1e38).all():
            return np.zeros(rows_BO.shape[1])
        size, spread = np.abs(rows_BO).min(0), np.ptp(rows_BO, axis=0)
        rounded = (rows_BO.astype(np.float32) != rows_BO).any(0)
        needed = ((size >= LARGE) & (spread < size / 8)) | ((size >= _PRECISE) & rounded & (spread < size / 1000))
        return np.where(needed, np.where(size >= LARGE, rows_BO.mean(0).round(), rows_BO.mean(0).round(2)), 0.0)

    distinct = dict.fromkeys(spaces.values())
    resets = [first, *more()] if any(origins(rows(space, [first])).any() for space in distinct) else [first]
    return {space: space.with_origins(origins(rows(space, resets)).tolist()) for space in distinct}


class Rounding:
    """It measures how much of each column's movement is lost when the state is stored in float32."""

    def __init__(self, spec: WorldSpec) -> None:
        self._columns, self._before_NF = spec.columns, np.zeros(())
        self._steps_F, self._moved_F, self._lost_F = np.zeros((3, len(spec.columns)))

    def require_steps_kept(self, values_NF: np.ndarray, stayed_N: np.ndarray | None) -> None:
        """Takes each state in float64, with the entities that were in the one before. A reset has none."""
        before_NF, self._before_NF = self._before_NF, values_NF
        if stayed_N is None or not (large_NF := np.abs(values_NF) >= _PRECISE).any():
            return
        change_NF = values_NF - before_NF
        moves_NF = stayed_N[:, None] & large_NF & (np.abs(change_NF) > _JITTER * np.abs(values_NF))
        self._steps_F += moves_NF.any(0)
        self._moved_F += np.abs(change_NF * moves_NF).sum(0)
        self._lost_F += np.abs((values_NF.astype("f4") - before_NF.astype("f4") - change_NF) * moves_NF).sum(0)
        for column in np.flatnonzero((self._steps_F >= _ROUNDED_STEPS) & (self._lost_F > _MOST_LOST * self._moved_F)):
            raise ReferenceFault(
                f"The world's {self._columns[column].name} is so large, at {np.abs(values_NF[:, column]).max():.3g}, "
                f"that float32 loses {self._lost_F[column] / self._moved_F[column]:.0%} of its small steps. Give it "
                "relative to something near it, such as its start. If those steps don't matter, give it as float32."
            )


def without_false_bounds(spec: WorldSpec, episodes: Sequence[Episode]) -> WorldSpec:
    """Returns the spec without the declared bounds that these episodes break, which would clamp predictions."""
    bounds, has_NF = np.array([(column.low, column.high) for column in spec.columns]).T, spec.column_mask()
    columns, roles = set(spec.unbounded_columns), set(spec.unbounded_roles)
    timeline = Timeline(spec, episodes)
    seen_BN = timeline.status.numpy() != ABSENT
    broken_NF = (_outside(timeline.values.numpy(), bounds) & seen_BN[..., None]).any(0) & has_NF
    columns.update(np.flatnonzero(broken_NF.any(0)).tolist())
    roles.update(role.name for role in spec.roles if broken_NF[list(role.slots)].any())
    states = timeline.states(timeline.spread(_VIEWED_STATES))
    for view in views_of(spec):  # with an adapter, an observation has other bounds than the state
        seen_BO = view(states)[states.alive_BN[:, view.slots]].numpy()
        if _outside(seen_BO, view.role.observations.flat_bounds).any():
            roles.add(view.role.name)
    return replace(spec, unbounded_columns=tuple(sorted(columns)), unbounded_roles=tuple(sorted(roles)))


def follow_bounds(spec: WorldSpec, episodes: Sequence[Episode]) -> WorldSpec:
    """Does what `without_false_bounds` does, and warns of the bounds that are broken for the first time."""
    widened = without_false_bounds(spec, episodes)
    columns = [index for index in widened.unbounded_columns if index not in spec.unbounded_columns]
    roles = [name for name in widened.unbounded_roles if name not in spec.unbounded_roles]
    if columns or roles:
        _LOG.warning("%s", broken_bounds(spec, columns, roles))
    return widened


def broken_bounds(spec: WorldSpec, columns: Sequence[int], roles: Sequence[str]) -> str:
    """Returns the warning that these columns, or else these kinds' observations, have left their bounds."""
    names = [spec.columns[index].name for index in columns] or [f"the observation of {name!r}" for name in roles]
    listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    return f"The world leaves the bounds that it declares for {listed}, so Prowl ignores those bounds."


def _outside(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    low, high = bounds.clip(-1e30, 1e30)
    return (values < low - _TOLERANCE * (1 + np.abs(low))) | (values > high + _TOLERANCE * (1 + np.abs(high)))
