"""A compiled program can be a reference. It stays in its sandbox, and this module carries numbers in and out."""

import random
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from prowl.worlds.adapter import Control, Entities, Entity, Kind, Layout, Others, Own, Property
from prowl.worlds.compiled.declaration import Bounds, Declaration, State
from prowl.worlds.compiled.program import Program
from prowl.worlds.compiled.sandbox import ProgramFault
from world_model.data.spec import stem

_POSITION = "position"
_MOST_CLASSES = 8  # a whole number with more values is modelled as continuous
_KEYS = {"up": "ArrowUp", "down": "ArrowDown", "left": "ArrowLeft", "right": "ArrowRight"}


class CompiledEnv(ParallelEnv[str, Any, Any]):
    """Every agent sees the whole state: its own properties, and then the others'."""

    def __init__(self, source: str) -> None:
        self._program = Program(source)
        self.declaration = declared = self._program.declaration
        self.possible_agents, self.max_cycles = list(declared.actions), declared.max_steps
        self.agents: list[str] = []
        self.entity_adapter, self._seeds = CompiledAdapter(declared), random.Random()
        self._seen = spaces.Box(-np.inf, np.inf, (sum(map(len, declared.entities.values())),), np.float32)
        self._actions: dict[str, spaces.Space[Any]] = {
            agent: spaces.Box(*np.array([(limits.low, limits.high) for limits in own.values()], np.float32).T)
            if isinstance(own, dict)
            else spaces.Discrete(len(own))
            for agent, own in declared.actions.items()
        }

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._seen

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._actions[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._seeds.seed(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        self.current: State = (options or {}).get("state") or self._program.reset(self._seeds.getrandbits(32))
        return self._observations(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> Any:
        named = {
            agent: {
                name: min(max(float(number), limits.low), limits.high)
                for (name, limits), number in zip(own.items(), actions[agent], strict=True)
            }
            if isinstance(own, dict)
            else own[int(actions[agent])]
            for agent, own in self.declaration.actions.items()
        }
        made = self._program.step(self.current, named, self._seeds.getrandbits(32))
        self.current, self._steps = made.after, self._steps + 1
        cut = not made.done and self._steps >= self.max_cycles
        self.agents = [] if made.done or cut else self.agents
        ends = (dict.fromkeys(named, flag) for flag in (made.done, cut))
        return self._observations(), made.rewards, *ends, {agent: {} for agent in named}

    def close(self) -> None:
        self._program.close()

    def _observations(self) -> dict[str, np.ndarray]:
        return self.entity_adapter.observations(self.current)


class CompiledAdapter:
    """Where every entity has x, or x and y, that is its position. Entities alike in all but a number are one kind."""

    def __init__(self, declared: Declaration) -> None:
        self._declared = declared
        axes = {tuple(axis for axis in "xyz" if axis in own) for own in declared.entities.values()}
        taken = any(_POSITION in own for own in declared.entities.values())
        self._axes = axes.pop() if len(axes) == 1 and not taken else ()
        self._kind_of: dict[str, str] = {}
        kinds: dict[str, str] = {}
        for name in dict.fromkeys([*declared.actions, *declared.entities]):
            key = repr((stem(name), declared.entities[name], declared.actions.get(name)))
            self._kind_of[name] = kinds.setdefault(key, f"{name} alone" if stem(name) in kinds.values() else stem(name))
        self._properties = {kind: self._properties_of(name) for name, kind in self._kind_of.items()}

    def layout(self, env: CompiledEnv) -> Layout:
        kinds = tuple(Kind(kind, own, self._view(kind)) for kind, own in self._properties.items())
        entities = tuple(Entity(name, kind) for name, kind in self._kind_of.items())
        return Layout(kinds, entities, _POSITION if self._axes else None)

    def read(self, env: CompiledEnv) -> Entities:
        return self._numbers(env.current)

    def reset_options(self, env: CompiledEnv, entities: Entities, tiles: np.ndarray) -> dict[str, Any] | None:
        """A predicted state may lie between whole numbers, or out of bounds."""
        state: State = {}
        for name in (entity for entity in self._kind_of if entity in entities):
            for prop in self._properties[self._kind_of[name]]:
                for key, value in zip(self._keys(prop), np.ravel(entities[name][prop.name]), strict=True):
                    state.setdefault(name, {})[key] = float(value) + self._first(name, prop)
        try:
            return {"state": self._declared.checked(state, "")}
        except ProgramFault:
            return None

    def controls(self, env: CompiledEnv, agent: str) -> list[Control]:
        own = self._declared.actions[agent]
        if isinstance(own, dict) or len(own) > 10:
            return []
        idle = next((action for action in own if action in ("stay", "wait", "rest", "idle")), own[0])
        return [
            Control(name, () if name == idle else (_KEYS.get(name, f"Digit{index}"),), index)
            for index, name in enumerate(own)
        ]

    def observations(self, state: State) -> dict[str, np.ndarray]:
        numbers, found = self._numbers(state), {}
        for agent in self._declared.actions:
            parts = []
            for term in self._view(self._kind_of[agent]):
                if isinstance(term, Own):
                    parts.append(numbers[agent][term.property])
                    continue
                others = [name for name, kind in self._kind_of.items() if kind in term.kinds and name != agent]
                origin = numbers[agent][term.property] if term.relative else 0
                parts += [numbers[name][term.property] - origin for name in others]
            found[agent] = np.concatenate(parts)
        return found

    def _view(self, kind: str) -> tuple[Own | Others, ...]:
        others = (
            Others((name,), prop.name, relative=self._is_position(prop))
            for name, own in self._properties.items()
            for prop in own
        )
        return (*(Own(prop.name) for prop in self._properties[kind]), *others)

    def _numbers(self, state: State) -> dict[Any, dict[str, np.ndarray]]:
        return {
            name: {
                prop.name: np.array(
                    [state[name][key] - self._first(name, prop) for key in self._keys(prop)], np.float32
                )
                for prop in self._properties[kind]
            }
            for name, kind in self._kind_of.items()
        }

    def _properties_of(self, entity: str) -> tuple[Property, ...]:
        everyone = self._declared.entities.values()
        low = tuple(float(min(own[axis].low for own in everyone)) for axis in self._axes)
        high = tuple(float(max(own[axis].high for own in everyone)) for axis in self._axes)
        placed = [Property(_POSITION, size=len(self._axes), low=low, high=high)] if self._axes else []
        own = self._declared.entities[entity]
        return (*placed, *(_property(name, limits) for name, limits in own.items() if name not in self._axes))

    def _is_position(self, prop: Property) -> bool:
        return bool(self._axes) and prop.name == _POSITION

    def _keys(self, prop: Property) -> tuple[str, ...]:
        return self._axes if self._is_position(prop) else (prop.name,)

    def _first(self, entity: str, prop: Property) -> float:
        return 0 if prop.type == "continuous" else self._declared.entities[entity][prop.name].low


def _property(name: str, bounds: Bounds) -> Property:
    classes = int(bounds.high - bounds.low) + 1 if bounds.whole else 0
    if 2 <= classes <= _MOST_CLASSES:
        return Property(name, "flag") if classes == 2 else Property(name, "categorical", classes=classes)
    return Property(name, low=(float(bounds.low),), high=(float(bounds.high),))
