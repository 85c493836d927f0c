"""A program declares its own ENTITIES, ACTIONS and MAX_STEPS."""

import json
import math
import random
import reprlib
from dataclasses import dataclass
from typing import Any

from prowl.worlds.compiled.sandbox import MODULE, ProgramFault

State = dict[str, dict[str, float]]
Actions = dict[str, Any]  # by agent: a name, or a dict of numbers
MAX_ENTITIES, MAX_PROPERTIES, MAX_ACTIONS, MAX_STEPS = 64, 64, 64, 1000
_LARGEST, _MOST_NUMBERS = 1e12, 16_384


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float
    whole: bool = False

    @staticmethod
    def read(value: Any, what: str) -> "Bounds":
        """Two integers declare whole numbers. None leaves a side open."""
        if (
            not isinstance(value, tuple | list)
            or len(value) != 2
            or not all(bound is None or is_number(bound) for bound in value)
        ):
            raise _wrong(f"{what} needs (low, high), and has {shown(value)}.")
        low, high = (
            default if bound is None else bound for bound, default in zip(value, (-math.inf, math.inf), strict=True)
        )
        if low > high:
            raise _wrong(f"The low of {what} is above its high.")
        return Bounds(low, high, isinstance(low, int) and isinstance(high, int))

    def __str__(self) -> str:
        return str(
            tuple(
                None if math.isinf(bound) else bound if self.whole else float(bound) for bound in (self.low, self.high)
            )
        )


@dataclass(frozen=True)
class Declaration:
    entities: dict[str, dict[str, Bounds]]
    actions: dict[str, tuple[str, ...] | dict[str, Bounds]]  # by agent
    max_steps: int

    @staticmethod
    def read(entities: Any, actions: Any, max_steps: Any) -> "Declaration":
        properties = {
            name: {
                key: Bounds.read(given, f"{name}.{key}")
                for key, given in _named(own, f"ENTITIES[{name!r}]", MAX_PROPERTIES).items()
            }
            for name, own in _named(entities, "ENTITIES", MAX_ENTITIES).items()
        }
        choices = {name: _action(name, own) for name, own in _named(actions, "ACTIONS", MAX_ENTITIES).items()}
        if strays := choices.keys() - properties.keys():
            raise _wrong(f"The agent {min(strays)!r} of ACTIONS isn't in ENTITIES.")
        columns = len({(name, limits) for own in properties.values() for name, limits in own.items()})
        if len(properties) * columns > _MOST_NUMBERS:
            raise _wrong(
                f"Its entities times its {columns} different properties are past the limit of {_MOST_NUMBERS:,}."
            )
        if type(max_steps) is not int or not 1 <= max_steps <= MAX_STEPS:
            raise _wrong(f"MAX_STEPS must be a whole number from 1 to {MAX_STEPS:,}.")
        return Declaration(properties, choices, max_steps)

    def source(self) -> str:
        def table(bounds: dict[str, Bounds]) -> str:
            return "{" + ", ".join(f"{as_code(name)}: {limits}" for name, limits in bounds.items()) + "}"

        entities = "".join(f"    {as_code(name)}: {table(own)},\n" for name, own in self.entities.items())
        actions = "".join(
            f"    {as_code(name)}: {table(own) if isinstance(own, dict) else as_code(own)},\n"
            for name, own in self.actions.items()
        )
        return f"ENTITIES = {{\n{entities}}}\nACTIONS = {{\n{actions}}}\nMAX_STEPS = {self.max_steps}\n"

    def checked(self, state: Any, function: str) -> State:
        """Returns the state as plain numbers, if it has just the declared entities and properties, within bounds."""
        _require_keys(state, self.entities, "the state", function)
        found: State = {}
        for name, properties in self.entities.items():
            _require_keys(state[name], properties, f"state[{as_code(name)}]", function)
            for key, bounds in properties.items():
                value, what = state[name][key], f"state[{as_code(name)}][{as_code(key)}]"
                if not is_number(value) or (bounds.whole and value % 1):
                    wanted = "whole" if bounds.whole else "finite"
                    raise ProgramFault(function, f"{what} is {shown(value)}, and must be a {wanted} number.", "spaces")
                if not bounds.low <= value <= bounds.high:
                    raise ProgramFault(function, f"{what} is {value:g}, outside its bounds {bounds}.", "bounds")
                found.setdefault(name, {})[key] = int(value) if bounds.whole else float(value)
        return found

    def random_action(self, agent: str, draws: random.Random) -> Any:
        own = self.actions[agent]
        return (
            {name: draws.uniform(limits.low, limits.high) for name, limits in own.items()}
            if isinstance(own, dict)
            else draws.choice(own)
        )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= _LARGEST


def as_code(value: Any) -> str:
    """Writes names, numbers, lists and dicts as Python with double quotes."""
    return json.dumps(value, ensure_ascii=False)


def shown(value: Any) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer of thousands of digits
        return "far too large"


def _named(value: Any, what: str, most: int) -> dict[str, Any]:
    if not isinstance(value, dict) or not 1 <= len(value) <= most or not all(map(_is_name, value)):
        raise _wrong(f"{what} must be a dict of 1 to {most} items, by names of at most 60 printable characters.")
    return value


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 60 and value.isprintable()


def _action(agent: str, own: Any) -> tuple[str, ...] | dict[str, Bounds]:
    if isinstance(own, dict):
        parts = {
            name: Bounds.read(given, f"the action {name}")
            for name, given in _named(own, f"ACTIONS[{agent!r}]", MAX_ACTIONS).items()
        }
        if not all(0 < limits.high - limits.low < math.inf for limits in parts.values()):
            raise _wrong(f"Each number of the action of {agent!r} needs a low and a higher high.")
        return {name: Bounds(limits.low, limits.high) for name, limits in parts.items()}
    if (
        not isinstance(own, tuple | list)
        or not all(map(_is_name, own))
        or not 1 <= len(set(own)) == len(own) <= MAX_ACTIONS
    ):
        raise _wrong(f"ACTIONS[{agent!r}] must list 1 to {MAX_ACTIONS} different names, or be a dict of bounds.")
    return tuple(own)


def _require_keys(given: Any, declared: dict[str, Any], what: str, function: str) -> None:
    if not isinstance(given, dict) or given.keys() != declared.keys():
        has = f"has the keys {shown(list(given))}" if isinstance(given, dict) else f"is {shown(given)}"
        cause = f"In its result, {what} {has}. It must be a dict with just the keys {as_code(list(declared))}."
        raise ProgramFault(function, cause, "spaces")


def _wrong(message: str) -> ProgramFault:
    return ProgramFault(MODULE, message, "spaces")
