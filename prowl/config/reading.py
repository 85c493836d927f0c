"""Settings as people write them, in a YAML file or as key=value.

Values are typed by the schema and not by YAML, which would read `no` as false and `0010` as 8.
"""

import codecs
import difflib
import json
import math
import re
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml

from prowl.config.schema import Config
from prowl.errors import ConfigError

MAX_FILE_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 20_000

Settings = dict[str, Any]
_NULLS = ("null", "none", "~", "")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def schema_fields(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Field[Any]]]:
    """Every setting, by its dotted key."""
    for field in fields(section):
        if is_dataclass(field.type):
            yield from schema_fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


FIELDS = dict(schema_fields())
_SECTIONS = {key.rpartition(".")[0] for key in FIELDS}


def read_text(path: Path, what: str = "config file", limit: int = MAX_FILE_BYTES) -> str:
    """A small file, in whatever encoding an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"The {what} {path} can't be read: {error.strerror}.") from None
    if len(data) > limit:
        raise ConfigError(f"The {what} {path} is over the limit of {limit // 1024:,} KiB.")
    return _decoded(data)


def read_file(path: Path) -> Settings:
    settings: Settings = {}
    with yaml_file(path, read_text(path), "cycles: 3") as node:
        _Reader(settings).section(node, "")
    return settings


@contextmanager
def yaml_file(path: Path, saved: str, example: str) -> Iterator[Any]:
    """The file's mapping node, or None if it is empty. An error raised inside gets the file's name."""
    try:
        # Editors put in tabs and no-break spaces that look like the spaces YAML needs.
        text = re.sub(
            r"(?m)^[ \t\xa0]+|[ \t\xa0]+$|(?<=:)[\t\xa0]+",
            lambda found: found[0].replace("\xa0", " ").expandtabs(4),
            saved,
        )
        node = _parse(re.sub(r"(?m)^```\w*$", "", text))  # pasted from Markdown, with its fence
        if node is not None and not isinstance(node, yaml.MappingNode):
            raise ConfigError(f"It must hold `key: value` lines, such as `{example}`.")
        yield node
    except ConfigError as error:
        hint = " It indents with both tabs and spaces: use only spaces." if "\n\t" in saved and "\n " in saved else ""
        raise ConfigError(f"{path}: {error}{hint}") from None


def pairs_of(node: yaml.MappingNode) -> dict[str, Any]:
    pairs = {}
    for name, value in node.value:
        line = name.start_mark.line + 1
        if not isinstance(name, yaml.ScalarNode):
            raise ConfigError(f"The key at line {line} isn't a name.")
        if name.value in pairs:
            raise ConfigError(f"{name.value!r} is set twice, the second time at line {line}.")
        pairs[name.value] = value
    return pairs


def read_overrides(overrides: Sequence[str]) -> Settings:
    settings: Settings = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise ConfigError(f"{override!r} isn't a setting. Write key=value, as in cycles=3.")
        structured = text[:1] in tuple("[{\"'")
        _Reader(settings).entry(key, _parse(text) if structured else yaml.ScalarNode("", text))
    return settings


def read_layers(file: Path | None, overrides: Sequence[str] | None) -> tuple[Settings, Settings]:
    """A command's --config and its key=value arguments, in the order in which they apply."""
    return read_file(file) if file else {}, read_overrides(overrides or [])


def read_values(values: dict[str, Any]) -> Settings:
    """Nested values that are already parsed, such as those of Dagster's launchpad."""
    settings: Settings = {}
    _Reader(settings).section(_parse(json.dumps(values, ensure_ascii=False)), "")
    return settings


def unicode_form(head: bytes) -> str:
    """The encoding of text that begins so, if it is Unicode."""
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    return {b"\0": "utf-16-be"}.get(head[:1]) or {b"\0": "utf-16-le"}.get(head[1:2], "utf-8-sig")


def _decoded(data: bytes) -> str:
    try:
        text = data.decode(unicode_form(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _parse(text: str) -> Any:
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"This isn't valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError("This isn't a text file.") from None
    except RecursionError:
        raise ConfigError(f"Settings nest deeper than the limit of {MAX_DEPTH}.") from None


class _Reader:
    """Walks YAML nodes into nested settings. A key may be dotted at any level."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._values = settings, 0

    def section(self, node: Any, prefix: str) -> None:
        for name, value in pairs_of(node).items() if node else ():
            self.entry(prefix + name, value)

    def entry(self, key: str, node: Any) -> None:
        owner = ".".join(key.split(".")[:2])
        is_table = owner in FIELDS and get_origin(FIELDS[owner].type) is dict
        if key in _SECTIONS or (is_table and key == owner):
            if not isinstance(node, yaml.MappingNode) and not _is_null(node):
                example = next((name for name in FIELDS if name.startswith(f"{key}.")), f"{key}.NAME")
                raise ConfigError(f"{key} is a group of settings. Set one of them, such as {example}.")
            return self.section(node if isinstance(node, yaml.MappingNode) else None, f"{key}.")
        if is_table:
            value = self._free(key, node, depth=key.count("."))
            value = [value] if owner == "world.teams" and not isinstance(value, list) else value
        elif key in FIELDS:
            value = _typed(key, node)
        else:
            raise ConfigError(f"There is no setting {key!r}.{_suggestion(key)}")
        *parents, last = key.split(".")
        holder = self._settings
        for parent in parents:
            holder = holder.setdefault(parent, {})
            if not isinstance(holder, dict):
                raise ConfigError(f"{key} is set inside {parent!r}, which already has a value.")
        holder[last] = value

    def _free(self, key: str, node: Any, depth: int) -> Any:
        """A value that the schema doesn't type."""
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise ConfigError(f"{key} is over the limits of {MAX_DEPTH} levels and {MAX_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            return [self._free(key, item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {name: self._free(key, item, depth + 1) for name, item in pairs_of(node).items()}
        text = node.value
        if node.style:
            return text
        if text.lower() in (".nan", "nan"):
            raise ConfigError(f"{key} is NaN.")
        if text.lower().lstrip("+-") == ".inf":
            return float(text.replace(".", ""))
        if _NUMBER.fullmatch(text) and not re.match(r"0\d", text):
            return int(text) if re.fullmatch(r"[-+]?[\d_]+", text) else float(text)
        return {"true": True, "false": False, "null": None, "~": None, "": None}.get(
            text.lower(), None if text == "None" else text
        )


def _is_null(node: Any) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in _NULLS


def _typed(key: str, node: Any) -> Any:
    kind: Any = FIELDS[key].type
    if isinstance(kind, types.UnionType):
        if _is_null(node):
            return None
        kind = get_args(kind)[0]
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
    if not isinstance(node, yaml.ScalarNode):
        raise ConfigError(f"{key} must be {wanted}, not a list or a group.")
    text = node.value.strip()
    if "${" in text or (kind is str and text):
        return text
    if kind is bool and text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if kind in (int, float) and _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        if kind is float:
            return number
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise ConfigError(f"{key} is {text!r}, which could mean two numbers. Write it without the point.")
        if number.is_integer():
            return int(number)
    hint = (
        " Write numbers with a decimal point and no thousands separator."
        if re.fullmatch(r"[\d,. \xa0']+", text) and kind is not bool and not _NUMBER.fullmatch(text)
        else ""
    )
    raise ConfigError(f"{key} must be {wanted}, not {text!r}.{hint}")


def _suggestion(key: str) -> str:
    if key == "preset":
        return " Choose a preset with --preset NAME."
    if re.fullmatch(r"llm\..*(key|token)", key):
        return " Settings are saved, so the key goes in the environment variable PROWL_LLM_API_KEY."
    known = [
        *FIELDS,
        *_SECTIONS,
        *(f"world.{table}.{key.rpartition('.')[2]}" for table in ("kwargs", "teams") if key.count(".") > 1),
    ]
    same_name = [name for name in FIELDS if name.rpartition(".")[2] == key.lower()]
    close = same_name or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.6)
    return f" Did you mean {' or '.join(close)}?" if close else " `prowl settings` lists them all."
