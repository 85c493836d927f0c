"""Reads and writes a table's spec, which is the small YAML file that says what its columns mean."""

import difflib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, PlainValidator

from prowl.captures import limits, names
from prowl.config.text_files import Scalar, read_text, to_data, yaml_file
from prowl.errors import ConfigError
from world_model import formats
from world_model.data.properties import JSON_CONFIG
from world_model.data.spec import MAX_ENTITIES, WorldSpec
from world_model.errors import SpecError

OUTCOMES = ("reward", "terminated", "truncated")
_SYNONYMS = {"action": "actions", "rewards": "reward", "column": "columns"}
_WANTED = {  # This is what a message asks for, by the first word of pydantic's type of error.
    "string": "a name",
    "float": "a number, with a decimal point if any",
    "int": "a whole number",
    "bool": "true or false",
    "dict": "a group, as in {x: next_x}",
}


@dataclass(frozen=True)
class Field:
    """A property or a part of the action. With `values` each column is one of them, and otherwise a number."""

    __pydantic_config__ = JSON_CONFIG

    columns: tuple[str, ...]
    values: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    flag: bool = False
    static: bool = False

    @property
    def first(self) -> int | None:
        """Returns the first value if the values are consecutive whole numbers, and otherwise None."""
        if not self.values or not re.fullmatch(r"-?\d{1,7}", self.values[0]):
            return None
        first = int(self.values[0])
        return first if self.values == tuple(str(first + offset) for offset in range(len(self.values))) else None

    @property
    def has_ids(self) -> bool:
        """Says whether the values are all whole numbers."""
        return bool(self.values) and all(re.fullmatch(r"0|-?[1-9]\d*", value) for value in self.values)

    @property
    def labels(self) -> tuple[str, ...]:
        """Returns the values if cells hold them as names, and nothing if they are consecutive numbers."""
        return self.values if self.first is None else ()


def _is_empty(value: Any) -> bool:
    return isinstance(value, Scalar) and not value.quoted and value in ("", "~", "null")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _known_keys(given: dict[Scalar, Any], known: Sequence[str]) -> dict[str, Any]:
    """Spells each key as the spec does, and leaves out those that have no value."""
    found = {}
    for written, value in given.items():
        name = _SYNONYMS.get(names.key(written), names.key(written))
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
            raise ConfigError(f"Line {written.line}: there is no key {written!r}. {hint}")
        if name in found:
            raise ConfigError(f"Line {written.line}: {name} is set twice.")
        found[name] = value
    return {name: value for name, value in found.items() if not _is_empty(value)}


def _spelt_out(given: Any) -> dict[str, Any]:
    """Expands the short forms of `properties` and `actions`. A field with no columns has that of its own name."""
    found = {}
    for name, value in given.items() if isinstance(given, dict) else ((str(item), item) for item in _as_list(given)):
        keys = [option.name for option in fields(Field)]
        options = _known_keys(value, keys) if isinstance(value, dict) else {"columns": value}
        name = names.normalize(name) if isinstance(given, dict) else name.strip()
        options["columns"] = [item for item in _as_list(options.get("columns", [])) if not _is_empty(item)] or [name]
        found[name] = options | ({"values": _as_list(options["values"])} if "values" in options else {})
    return found


def _checked(given: Field) -> Field:
    values = tuple(map(names.normalize, given.values))
    if len(set(values)) < len(values) or len(values) > limits.CHOICES:
        raise ValueError(f"its values must be 1 to {limits.CHOICES} different ones")
    if not given.low < given.high:
        raise ValueError("its low must be below its high")
    return replace(given, columns=tuple(map(str.strip, given.columns)), values=values)


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise ValueError(error) from None
    return name


def _world(text: Any) -> WorldSpec:
    try:
        return WorldSpec.from_json(json.loads(text))
    except (LookupError, TypeError, ValueError, RecursionError, SpecError) as error:
        raise ValueError(str(error).splitlines()[0]) from None


_LOWER = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_AS_FLOAT = BeforeValidator(pydantic.TypeAdapter(float).validate_python)  # so that 1e2 is a whole number
_Fields = Annotated[dict[str, Annotated[Field, AfterValidator(_checked)]], BeforeValidator(_spelt_out)]
Arrival = Annotated[Literal["actions", "reward", "terminated", "truncated"], _LOWER]
_Slots = Annotated[
    dict[
        Annotated[str, AfterValidator(names.normalize)],
        Annotated[int, pydantic.Field(ge=1, le=MAX_ENTITIES), _AS_FLOAT],
    ],
    BeforeValidator(lambda value: value if isinstance(value, dict) else {"agent": value}),
]


@dataclass(frozen=True)
class TableSpec:
    """What the columns of a table mean. docs/captures.md describes each key."""

    __pydantic_config__ = pydantic.ConfigDict(str_strip_whitespace=True)

    episode: str | None = None
    step: str = ""
    entity: str | None = None
    kind: str | None = None
    team: str | None = None
    alive: str | None = None
    properties: _Fields = field(default_factory=dict)
    actions: _Fields = field(default_factory=dict)
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    # These describe the step into a row, and not the step from it.
    arrival: Annotated[tuple[Arrival, ...], BeforeValidator(_as_list)] = ()
    stride: Annotated[pydantic.FiniteFloat, pydantic.Field(gt=0)] = 1
    slots: _Slots = field(default_factory=dict)  # They are counted by kind, where names change between episodes.
    rows: Annotated[Literal["consecutive", "complete", "any"], _LOWER] = "consecutive"
    view: Annotated[Literal["all", "own"], _LOWER] = "all"
    decimal: Annotated[Literal[".", ","], _LOWER] | None = None
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None
    # An export adds the next three, so that it loses nothing.
    details: str | None = None
    escaped: bool = False
    world: Annotated[WorldSpec | None, PlainValidator(_world)] = None
    window: Annotated[int, pydantic.Field(ge=1, le=limits.EPISODE_STEPS)] | None = None
    start: str | None = None
    pause: Annotated[pydantic.FiniteFloat, pydantic.Field(gt=0)] | None = None
    next: dict[str, str] = field(default_factory=dict)  # It maps each column of the state to that of the next state.

    def to_yaml(self) -> str:
        plain = TableSpec()
        document: dict[str, Any] = {"format": formats.current("captures_spec")} if self.world else {}
        for name in (option.name for option in fields(self) if option.name != "world"):
            if (value := getattr(self, name)) != getattr(plain, name):
                document[name] = (
                    {key: _written(item) for key, item in value.items()} if isinstance(value, dict) else value
                )
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
        return text + (f"world: |\n  {json.dumps(self.world.to_json())}\n" if self.world else "")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def _written(value: Field | int | str) -> Any:
    if not isinstance(value, Field):
        return value
    plain = Field(value.columns)
    columns = value.columns if len(value.columns) > 1 else value.columns[0]
    extra = {key: option for key, option in vars(value).items() if option != getattr(plain, key)}
    if value.has_ids:
        extra["values"] = tuple(map(int, value.values))
    return {"columns": columns, **extra} if extra else columns


def spec_path(table: Path) -> Path:
    """Returns the default path of a table's spec."""
    return table.with_name(f"{table.name}.spec.yaml")


def read_spec(path: Path) -> TableSpec:
    """Reads a spec, and names the line of any mistake in it."""
    with yaml_file(path, read_text(path, "spec", limits.SPEC_BYTES), "step: tick") as node:
        given = _known_keys(to_data(node, limits.SPEC_VALUES), ["format", *(key.name for key in fields(TableSpec))])
        try:
            spec = pydantic.TypeAdapter(TableSpec).validate_python(given)
            if "format" in given:
                formats.require_readable("captures_spec", pydantic.TypeAdapter(int).validate_python(given["format"]))
        except pydantic.ValidationError as error:
            raise ConfigError(_explained(error.errors()[0])) from None
        if not spec.properties:
            raise ConfigError("It must name some `properties`. `prowl captures inspect` drafts it.")
        state = [column for given_field in spec.properties.values() for column in given_field.columns]
        if spec.next and spec.next.keys() != set(state):
            raise ConfigError(f"`next` must give one column for each column of the state: {names.listed(state)}.")
        if spec.next and spec.arrival:
            raise ConfigError("With `next`, each row is a whole step, so `arrival` can't apply. Remove one of them.")
    return spec


def _explained(error: Any) -> str:
    key, value = ".".join(part for part in error["loc"] if isinstance(part, str)) or "format", error["input"]
    wanted = _WANTED.get(error["type"].partition("_")[0], error["msg"].removeprefix("Input should be "))
    if error["type"] == "value_error":
        cause = f"can't be used: {str(error['ctx']['error']).rstrip('.')}"
    else:
        cause = f"must be {wanted}, and not {repr(value) if isinstance(value, str) else 'a list or a group'}"
    line = _line_of(value)
    return f"{f'Line {line}: ' if line else ''}{key} {cause}."


def _line_of(value: Any) -> int:
    if isinstance(value, dict | list):
        return max(map(_line_of, value.values() if isinstance(value, dict) else value), default=0)
    return getattr(value, "line", 0)
