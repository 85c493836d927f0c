"""The shared state is read off a simulator, from its observations or through its adapter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.team import find_mask
from prowl.errors import ReferenceFault
from prowl.worlds.adapter import EntityAdapter
from prowl.worlds.loading.single_agent import FINAL_OBSERVATION
from prowl.worlds.reference.describing import MASK
from prowl.worlds.reference.ranges import LARGEST, Rounding
from world_model.data.spec import AgentId, WorldSpec


@dataclass(frozen=True)
class Frame:
    """A frame is the reference at one moment, both as its agents see it and as the shared state."""

    observations: dict[AgentId, Any]  # of the agents that act next
    infos: Mapping[AgentId, Any]
    values: np.ndarray  # [N, F]
    alive: np.ndarray  # [N]
    tiles: np.ndarray  # [X, Y]
    observed: bool = True  # Otherwise the state couldn't be read, and repeats the one before.


class StateReader:
    """It turns what `reset` and `step` return into frames. `env` is the environment as the adapter takes it."""

    def __init__(self, spec: WorldSpec, adapter: EntityAdapter | None, env: Any) -> None:
        self._spec, self._adapter, self._env = spec, adapter, env
        self._slot = {entity.name: slot for slot, entity in enumerate(spec.entities)}
        self._spans = {
            kind.name: {prop.name: list(spec.span(kind.name, prop.name)) for prop in kind.properties}
            for kind in spec.kinds
        }
        apart = (MASK, *spec.variant_inputs)
        self._read_spans = {
            kind: {key: slice(span[0], span[-1] + 1) for key, span in spans.items() if key not in apart}
            for kind, spans in self._spans.items()
        }
        self._observed = {
            kind: [column for key, span in spans.items() if key not in apart for column in span]
            for kind, spans in self._spans.items()
        }
        self._discrete = np.flatnonzero([column.classes for column in spec.columns])
        self._rounding = Rounding(spec)
        self._map_shape: tuple[int, ...] | None = None
        self._blank = np.zeros((len(spec.entities), len(spec.columns)), np.float32)

    def turn_to(self, variant: int, adapter: EntityAdapter | None, env: Any) -> None:
        """Reads the next episodes off this variant's simulator."""
        self._adapter, self._env = adapter, env
        if variants := self._spec.variants:
            self._blank[:, -variants.width :] = variants.rows[variant]

    def first(self, observations: Any, infos: Any, acting: list[AgentId]) -> Frame:
        """Reads the frame of a reset."""
        blank = self._blank
        return self.read(observations, infos, acting, Frame({}, {}, blank, blank, self._read_tiles()))

    def read(self, observations: Any, infos: Any, acting: list[AgentId], before: Frame) -> Frame:
        """Reads the frame after a step. An entity that isn't reported keeps its last values."""
        spec = self._spec
        values, alive = before.values.astype(np.float64), np.zeros(len(before.values), dtype=bool)
        for name, properties in self._adapter.read(self._env).items() if self._adapter else ():
            slot = self._slot[name]
            alive[slot] = slot >= len(spec.participants)
            for key, columns in self._read_spans[spec.entities[slot].kind].items():
                values[slot, columns] = properties[key]
        for name in spec.role_of:
            if name in observations:
                self._read_agent(name, observations[name], infos.get(name), values[self._slot[name]])
        if not (usable := np.abs(values) <= LARGEST).all():
            slot, column = np.argwhere(~usable)[0]
            what = f"{spec.columns[column].name} of {spec.entities[slot].name!r}"
            raise ValueError(unusable(what, values[slot, column]))
        for slot, column in np.argwhere(values[:, self._discrete] % 1)[:1]:
            what = f"{spec.columns[self._discrete[column]].name} of {spec.entities[slot].name!r}"
            raise ValueError(f"{what} is declared as discrete, and isn't a whole number. Declare it as floats")
        if missing := [name for name in acting if name not in observations]:
            raise ValueError(f"the agents {missing} are present but have no observation")
        alive[[self._slot[name] for name in acting]] = True
        self._rounding.require_steps_kept(values, alive & before.alive if before.observations else None)
        seen = {name: observations[name] for name in acting}
        return Frame(seen, infos, values.astype(np.float32), alive, before.tiles)

    def allows(self, frame: Frame, name: AgentId, action: Any) -> bool:
        """Says whether an agent's mask in this frame allows the action."""
        role = self._spec.role_of[name]
        if not role.mask:
            return True
        mask = frame.values[self._slot[name], self._spans[role.name][role.mask]]
        return role.actions.allows(role.actions.flatten(action), mask)

    def _read_agent(self, name: AgentId, observation: Any, info: Any, row: np.ndarray) -> None:
        role = self._spec.role_of[name]
        try:
            if not self._adapter:
                row[self._observed[role.name]] = role.observations.flatten(observation, np.float64)
            mask = find_mask(observation, info)
            if mask is not None and role.actions.choices and not role.mask:
                raise ReferenceFault(
                    f"{name!r} has an action mask that the first reset lacked. Put it in a Dict observation."
                )
            if role.mask:
                row[self._spans[role.name][role.mask]] = role.actions.flatten_mask(mask)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise ValueError(f"the observation of {name!r} doesn't fit its space: {error}") from error

    def _read_tiles(self) -> np.ndarray:
        if not self._spec.grid:
            return np.zeros((0, 0), np.uint8)
        tiles, classes = np.asarray(self._adapter.read_tiles(self._env)), len(self._spec.grid.tiles)  # type: ignore[union-attr]
        if tiles.ndim != 2 or not 0 <= tiles.min() <= tiles.max() < min(classes, 255):
            raise ValueError(f"its map must be a 2-D array of tile classes from 0 to {classes - 1}")
        if self._map_shape not in (None, tiles.shape):
            raise ValueError(f"its map changed from {self._map_shape} to {tiles.shape}. Pad all maps to one size")
        self._map_shape = tiles.shape
        return tiles.astype(np.uint8)


def before_own_reset(observations: Any, infos: Any, ended: list[AgentId]) -> tuple[Any, Any, bool]:
    """Returns a step's true observations and infos, and whether the world had reset itself within that step."""
    was_reset = False
    for name in ended:
        info = infos.get(name) if isinstance(infos.get(name), Mapping) else {}
        shared = (infos[key].get(name) for key in FINAL_OBSERVATION if isinstance(infos.get(key), Mapping))
        for final in (final for final in (*map(info.get, FINAL_OBSERVATION), *shared) if final is not None):
            observations, was_reset = {**observations, name: final}, True
            infos = {**infos, name: info["final_info"]} if isinstance(info.get("final_info"), Mapping) else infos
    return observations, infos, was_reset


def read_reward(name: AgentId, reward: Any) -> float:
    """Returns an agent's reward as one usable number."""
    if reward is None:
        raise ValueError(f"the reward of {name!r} is None, and must be a number")
    numbers = np.asarray([*reward.values()] if isinstance(reward, Mapping) else reward)
    if numbers.size != 1:
        advice = "use PettingZoo's parallel API" if isinstance(reward, Mapping) else "set world.tuples=agents"
        raise ReferenceFault(
            f"The reward of {name!r} has {numbers.size} numbers, and Prowl needs one. If they are several "
            f"objectives, add them up in a wrapper. If they are several agents' rewards, {advice}."
        )
    if not abs(number := float(numbers.item())) <= LARGEST:
        raise ValueError(unusable(f"the reward of {name!r}", number))
    return number


def unusable(what: str, number: float) -> str:
    if not np.isfinite(number):
        return f"{what} is NaN or infinite"
    return f"{what} is {number:.3g}, and Prowl can't train on numbers beyond {LARGEST:g}. Give it in larger units"
