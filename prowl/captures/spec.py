"""The small YAML file that says what a table's columns mean."""

import difflib
import json
import math
import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import yaml

from prowl.captures import limits, names
from prowl.config.reading import pairs_of, read_text, yaml_file
from prowl.errors import ConfigError
from world_model import formats
from world_model.errors import SpecError
from world_model.properties import JSON_CONFIG
from world_model.spec import WorldSpec

OUTCOMES = ("reward", "terminated", "truncated")
_CHOICES = {"rows": ("consecutive", "complete", "any"), "view": ("all", "own"), "decimal": (".", ",")}
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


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
        """Where the values count up, the first. Such cells are numbers, and other values are names."""
        if not self.values or not re.fullmatch(r"-?\d{1,7}", self.values[0]):
            return None
        first = int(self.values[0])
        return first if self.values == tuple(str(first + each) for each in range(len(self.values))) else None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.values if self.first is None else ()


@dataclass(frozen=True)
class TableSpec:
    episode: str | None = None
    step: str = ""
    entity: str | None = None
    kind: str | None = None
    team: str | None = None
    alive: str | None = None
    properties: dict[str, Field] = field(default_factory=dict)
    actions: dict[str, Field] = field(default_factory=dict)
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    arrival: tuple[str, ...] = ()  # what tells of the step into a row, and not of the step from it
    stride: float = 1
    slots: dict[str, int] = field(default_factory=dict)  # by kind, where names change from episode to episode
    rows: str = "consecutive"
    view: str = "all"
    decimal: str | None = None
    encoding: str | None = None
    # What an export adds, to lose nothing.
    details: str | None = None
    escaped: bool = False
    world: WorldSpec | None = None

    def to_yaml(self) -> str:
        plain = TableSpec()
        document: dict[str, Any] = {"format": formats.current("captures_spec")} if self.world else {}
        for name in (each.name for each in fields(self) if each.name != "world"):
            if (value := getattr(self, name)) != getattr(plain, name) or name == "step":
                document[name] = (
                    {key: _written(each) for key, each in value.items()} if isinstance(value, dict) else value
                )
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
        return text + (f"world: |\n  {json.dumps(self.world.to_json())}\n" if self.world else "")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def _written(value: Field | int) -> Any:
    if isinstance(value, int):
        return value
    plain = Field(value.columns)
    columns = value.columns if len(value.columns) > 1 else value.columns[0]
    extra = {key: each for key, each in vars(value).items() if each != getattr(plain, key)}
    if value.first is not None:
        extra["values"] = tuple(map(int, value.values))
    return {"columns": columns, **extra} if extra else columns


def beside(table: Path) -> Path:
    return table.with_name(f"{table.name}.spec.yaml")


def read_spec(path: Path) -> TableSpec:
    with yaml_file(path, read_text(path, "spec", limits.SPEC_BYTES), "step: tick") as node:
        given = _options(node, ["format", *(each.name for each in fields(TableSpec))])
        if "format" in given:
            formats.require_readable("captures_spec", int(_number("format", given.pop("format"))))
        spec = TableSpec(**{name: _value(name, each) for name, each in given.items()})
        if not spec.step or not spec.properties:
            raise ConfigError(
                "It must name the `step` column and some `properties`. `prowl captures inspect` drafts it."
            )
    return spec


def _value(name: str, node: Any) -> Any:
    if name in ("properties", "actions"):
        return _fields(name, node)
    if name == "arrival":
        return tuple(_choice(name, each, ("actions", *OUTCOMES)) for each in _items(node))
    if name == "slots":
        counts = pairs_of(node) if isinstance(node, yaml.MappingNode) else {"agent": node}
        return {names.tidy(kind): int(_number(name, each, 1, 512)) for kind, each in counts.items()}
    if name == "stride":
        return _number(name, node, 1e-9)
    if name == "escaped":
        return _truth(name, node)
    if name in _CHOICES:
        return _choice(name, node, _CHOICES[name])
    try:
        if name == "encoding":
            "".encode(_text(name, node))  # only a text encoding passes
        return WorldSpec.from_json(json.loads(_text(name, node))) if name == "world" else _text(name, node)
    except (LookupError, ValueError, RecursionError, SpecError) as error:
        raise _wrong(node, f"{name} can't be used: {str(error).splitlines()[0]}") from None


def _fields(name: str, node: Any) -> dict[str, Field]:
    """A list names columns that stand for themselves."""
    if not isinstance(node, yaml.MappingNode):
        return {(column := _text(name, each)): Field((column,)) for each in _items(node)}
    return {names.tidy(key): _field(key, each) for key, each in pairs_of(node).items()}


def _field(name: str, node: Any) -> Field:
    if not isinstance(node, yaml.MappingNode):
        return Field(tuple(_text(name, each) for each in _items(node) if not _is_empty(each)) or (name,))
    given = _options(node, ["column", *(each.name for each in fields(Field))])
    found = _field(name, given.get("columns") or given.get("column") or yaml.ScalarNode("", name))
    for key, each in given.items():
        if key == "values":
            values = tuple(names.tidy(_text(key, value)) for value in _items(each))
            if len(set(values)) < len(values) or not 0 < len(values) <= limits.CHOICES:
                raise _wrong(each, f"the values of {name} must be 1 to {limits.CHOICES} different ones")
            found = replace(found, values=values)
        elif not key.startswith("column"):
            option: Any = _number(key, each) if key in ("low", "high") else _truth(key, each)
            found = replace(found, **{key: option})
    if found.low >= found.high:
        raise _wrong(node, f"the low of {name} must be below its high")
    return found


def _options(node: Any, known: list[str]) -> dict[str, Any]:
    given = {}
    for written, value in pairs_of(node).items() if node else ():
        name = {"action": "actions", "rewards": "reward"}.get(names.key(written), names.key(written))
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
            raise ConfigError(f"Line {value.start_mark.line + 1}: there is no key {written!r}. {hint}")
        if name in given:
            raise _wrong(value, f"{name} is set twice")
        given[name] = value
    return {name: value for name, value in given.items() if not _is_empty(value)}


def _is_empty(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _items(node: Any) -> list[Any]:
    return node.value if isinstance(node, yaml.SequenceNode) else [node]


def _text(name: str, node: Any) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _wrong(node, f"{name} takes a name here, and not a list or a group")
    return node.value.strip()


def _number(name: str, node: Any, low: float = -math.inf, high: float = math.inf) -> float:
    text = _text(name, node)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text) and low <= float(text) <= high:
        return float(text)
    bounds = f" from {low:g} to {high:g}" if high < math.inf else " above 0" if low > 0 else ""
    raise _wrong(node, f"{name} must be a number{bounds}, with a decimal point if any, and not {text!r}")


def _truth(name: str, node: Any) -> bool:
    return _TRUTH[_choice(name, node, tuple(_TRUTH))]


def _choice(name: str, node: Any, choices: tuple[str, ...]) -> str:
    if (text := _text(name, node).lower()) not in choices:
        raise _wrong(node, f"{name} takes {' or '.join(map(repr, choices))}, and not {text!r}")
    return text


def _wrong(node: Any, cause: str) -> ConfigError:
    return ConfigError(f"Line {node.start_mark.line + 1}: {cause.rstrip('.')}.")
