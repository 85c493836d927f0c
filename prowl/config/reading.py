"""Reads settings as people write them, in a YAML file or as key=value. The schema gives each value its type."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import AfterValidator, FiniteFloat, StringConstraints, TypeAdapter, ValidationError

from prowl.config import variants
from prowl.config.schedule import LENGTHS
from prowl.config.schema import Config
from prowl.config.text_files import Scalar, parse_yaml, read_text, to_data, yaml_file
from prowl.errors import ConfigError

Settings = dict[str, Any]
_TYPES: dict[Any, tuple[str, TypeAdapter[Any]]] = {
    # A whole number is read as a float first, so that 2.5e4 is one.
    int: ("a whole number", TypeAdapter(Annotated[FiniteFloat, AfterValidator(TypeAdapter(int).validate_python)])),
    float: ("a number", TypeAdapter(FiniteFloat)),
    bool: ("true or false", TypeAdapter(bool)),
    str: ("text", TypeAdapter(Annotated[str, StringConstraints(min_length=1)])),
}
_NUMBER = re.compile(r"(?!0\d)([-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\.inf)", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def schema_fields(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    """Yields every setting with its dotted key."""
    for field in fields(section):
        if is_dataclass(field.type):
            yield from schema_fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


FIELDS = dict(schema_fields())
_SECTIONS = {key.rpartition(".")[0] for key in FIELDS}
_TABLES = [key for key, field in FIELDS.items() if get_origin(field.type) is dict]  # Users choose the keys of these.


def read_file(path: Path) -> Settings:
    """Returns the settings of a YAML file."""
    with yaml_file(path, read_text(path), "cycles: 3") as node:
        return _nested(_validated("", to_data(node)))


def read_overrides(overrides: Sequence[str]) -> Settings:
    """Returns the settings of key=value arguments."""
    found: list[tuple[str, Any]] = []
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise ConfigError(f"{override!r} isn't a setting. Write key=value, as in cycles=3.")
        found += _validated(key, to_data(parse_yaml(text)) if text[:1] in tuple("[{\"'") else Scalar(text))
    return _nested(found)


def read_layers(file: Path | None, overrides: Sequence[str] | None) -> tuple[Settings, Settings]:
    """Returns a command's --config and its key=value arguments, in the order in which they apply."""
    return read_file(file) if file else {}, read_overrides(overrides or [])


def read_values(values: dict[str, Any]) -> Settings:
    """Returns the settings in nested values that are already parsed, such as those of Dagster's launchpad."""
    return _nested(_validated("", to_data(parse_yaml(json.dumps(values, ensure_ascii=False)))))


def _validated(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields each setting under a key, with its dotted key and its typed value. A key may be dotted at any level."""
    if key == variants.KEY and isinstance(value, list):
        yield key, variants.named([_nested(_arguments(item)) if isinstance(item, dict) else item for item in value])
    elif key in _SECTIONS or key in _TABLES:
        if not isinstance(value, dict) and not _is_null(value):
            example = next((name for name in FIELDS if name.startswith(f"{key}.")), f"{key}.NAME")
            example += ".ARGUMENT" * (key == variants.KEY)
            raise ConfigError(f"{key} is a group of settings. Set one of them, such as {example}.")
        for name, inner in value.items() if isinstance(value, dict) else ():
            yield from _validated(f"{key}.{name}" if key else str(name), inner)
    elif key.startswith(f"{variants.KEY}.") and isinstance(value, dict) and value:
        yield from _arguments(value, f"{key}.")
    elif key in FIELDS:
        yield key, _typed(key, value)
    elif any(key.startswith(f"{table}.") for table in _TABLES):
        yield key, _untyped(key, [value] if key.startswith("world.teams.") and not isinstance(value, list) else value)
    else:
        raise ConfigError(f"There is no setting {key!r}.{_suggestion(key)}")


def _arguments(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields a variant's arguments, whose keys may be dotted as those of `world.kwargs` may."""
    return (
        (prefix + name, _untyped(f"{prefix or f'{variants.KEY}: '}{name}", value)) for name, value in values.items()
    )


def _nested(found: Iterable[tuple[str, Any]]) -> Settings:
    settings: Settings = {}
    for key, value in found:
        *parents, last = re.split(r"\.(?!\d)" if key.startswith(variants.KEY) else r"\.", key)  # as in a name g9.8
        holder = settings
        for parent in parents:
            if not isinstance(holder := holder.setdefault(parent, {}), dict):
                raise ConfigError(f"{key} is set inside {parent!r}, which already has a value.")
        holder[last] = value
    return settings


def _is_null(value: Any) -> bool:
    return isinstance(value, Scalar) and not value.quoted and value.lower() in ("null", "none", "~", "")


def _typed(key: str, value: Any) -> Any:
    kind, *optional = get_args(FIELDS[key].type) or [FIELDS[key].type]
    wanted, adapter = _TYPES[kind]
    if (optional or key in LENGTHS) and _is_null(value):
        return None
    if key == "world.infos" and isinstance(value, list) and all(isinstance(name, str) for name in value):
        return ",".join(value) or None
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be {wanted}, not a list or a group.")
    text = value.strip()
    if kind is int and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise ConfigError(f"{key} is {text!r}, which could mean two numbers. Write it without the point.")
    try:
        return str(text) if "${" in text else adapter.validate_python(text)
    except ValidationError as error:
        grouped = error.errors()[0]["type"] == "float_parsing" and re.fullmatch(r"[\d,. \xa0']+", text)
        hint = " Write numbers with a decimal point and no thousands separator." if grouped else ""
        raise ConfigError(f"{key} must be {wanted}, not {text!r}.{hint}") from None


def _untyped(key: str, value: Any) -> Any:
    """Reads a value that has no type in the schema, such as a simulator's argument, by how it looks."""
    if isinstance(value, list):
        return [_untyped(key, item) for item in value]
    if isinstance(value, dict):
        return {str(name): _untyped(key, item) for name, item in value.items()}
    if value.quoted:
        return str(value)
    if (text := value.lower()) in (".nan", "nan"):
        raise ConfigError(f"{key} is NaN.")
    if _NUMBER.fullmatch(text):
        return int(text) if re.fullmatch(r"[-+]?[\d_]+", text) else float(text.replace(".inf", "inf"))
    return None if value == "None" else _WORDS.get(text, str(value))


def _suggestion(key: str) -> str:
    if key == "preset":
        return " Choose a preset with --preset NAME."
    if re.fullmatch(r"llm\..*(key|token)", key):
        return " Settings are saved, so the key goes in the environment variable PROWL_LLM_API_KEY."
    known = [*FIELDS, *_SECTIONS, *(f"{table}.{key.rpartition('.')[2]}" for table in _TABLES if key.count(".") > 1)]
    same_name = [name for name in FIELDS if name.rpartition(".")[2] == key.lower()]
    close = same_name or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.6)
    return f" Did you mean {' or '.join(close)}?" if close else " `prowl settings` lists them all."
