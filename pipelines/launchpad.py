"""Shows Prowl's settings in Dagster's launchpad, and reads them back."""

import json
import types
import zlib
from collections.abc import Mapping
from dataclasses import Field
from pathlib import Path
from typing import Any, get_args, get_origin

import dagster as dg
import yaml

from infra.files import write_atomically
from prowl.config.layers import FIXED, Choices, has_begun
from prowl.config.presets import PRESETS
from prowl.config.reading import FIELDS, Settings, read_values
from prowl.errors import ConfigError

_OPENED_AS = "opened_as"


def schema() -> dict[str, Any]:
    """Every field is optional, and what is left out keeps the workspace's value."""
    preset = dg.Enum("Preset", [dg.EnumValue(name) for name in PRESETS])
    top: dict[str, Any] = {"preset": dg.Field(preset, is_required=False, description="Sizes and effort.")}
    top[_OPENED_AS] = dg.Field(str, is_required=False, description="Only what differs from this text is applied.")
    sections: dict[str, dict[str, dg.Field]] = {}
    for key, field in FIELDS.items():
        section, _, name = key.rpartition(".")
        about = field.metadata
        bounds = f" A number from {about['low']:,} to {about['high']:,}." if about["low"] is not None else ""
        holder = sections.setdefault(section, {}) if section else top
        holder[name] = dg.Field(_config_type(key, field), is_required=False, description=about["help"] + bounds)
    return top | {section: dg.Field(fields, is_required=False) for section, fields in sections.items()}


def read(values: Mapping[str, Any], workspace: Path) -> tuple[str | None, Settings]:
    """Returns the preset and the settings that someone has changed since the launchpad opened, checked as a file's are.

    The lines that they left alone may be out of date by now.
    """
    opened: Settings = {}
    if name := values.get(_OPENED_AS):
        if not (name.isalnum() and (file := _opening_file(workspace, name)).exists()):
            raise ConfigError("This launchpad was opened for another workspace. Open a new tab of it.")
        opened = json.loads(file.read_bytes())
    typed, before = (
        read_values({key: value for key, value in each.items() if key not in ("preset", _OPENED_AS)})
        for each in (values, opened)
    )
    if deleted := [key for key in FIELDS if has(before, key) and not has(typed, key) and key not in FIXED]:
        raise ConfigError(
            f"Deleting {deleted[0]} doesn't reset it. Put the line back with the value that you want, "
            f"or delete {_OPENED_AS} too, to keep every setting that you leave out."
        )
    preset = values.get("preset")
    return None if preset == opened.get("preset") else preset, _changed(typed, before)


def opening_text(choices: Choices, workspace: Path) -> str:
    """Returns the YAML that the launchpad opens with: the preset, the world, and what else someone has chosen.

    The workspace keeps a copy, which the text names, so that `read` can tell what was changed in it.
    """
    saved, config = choices.settings or {}, dict[str, Any](preset=choices.preset)
    for key, value in choices.shown().items():
        section, _, name = key.rpartition(".")
        chosen = has(saved, key) and not (has_begun(saved) and key in FIXED)
        # Dagster would refuse an interpolation in place of a number.
        if (chosen or key == "world.name") and "${" not in str(value):
            (config.setdefault(section, {}) if section else config)[name] = value
    copy = json.dumps(config).encode()
    name = f"text{zlib.crc32(copy):08x}"
    write_atomically(_opening_file(workspace, name), copy)
    shown = {"resources": {"settings": {"config": {_OPENED_AS: name, **config}}}}
    return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)


def has(settings: Settings, key: str) -> bool:
    """Says whether nested settings give a value for a dotted key."""
    section, _, name = key.rpartition(".")
    return name in (settings.get(section) or {} if section else settings)


def _changed(now: Settings, before: Settings) -> Settings:
    return {
        name: _changed(value, before[name]) if isinstance(value, dict) and isinstance(before.get(name), dict) else value
        for name, value in now.items()
        if name not in before or value != before[name]
    }


def _opening_file(workspace: Path, name: str) -> Path:
    return workspace / "dagster" / "launchpad" / f"{name}.json"


def _config_type(key: str, field: Field[Any]) -> Any:
    optional = isinstance(field.type, types.UnionType)
    kind: Any = get_args(field.type)[0] if optional else field.type
    if get_origin(kind) is dict:
        return dg.Permissive()
    if kind is float:
        return dg.Any  # Dagster's YAML reads 1e-4 as text, which its Float would refuse. `read` checks these.
    if choices := field.metadata["choices"]:
        kind = dg.Enum(key.title().replace(".", "").replace("_", ""), [dg.EnumValue(choice) for choice in choices])
    return dg.Noneable(kind) if optional else kind
