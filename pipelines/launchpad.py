"""Shows Prowl's settings in Dagster's launchpad, and reads them back."""

import types
from collections.abc import Mapping
from dataclasses import Field
from typing import Any, get_args, get_origin

import dagster as dg
import yaml

from prowl.config.layers import FIXED, Choices, has_begun
from prowl.config.presets import PRESETS
from prowl.config.reading import FIELDS, Settings, read_values


def schema() -> dict[str, Any]:
    """Every field is optional, and what is left out keeps the workspace's value."""
    preset = dg.Enum("Preset", [dg.EnumValue(name) for name in PRESETS])
    top: dict[str, Any] = {"preset": dg.Field(preset, is_required=False, description="Sizes and effort.")}
    sections: dict[str, dict[str, dg.Field]] = {}
    for key, field in FIELDS.items():
        section, _, name = key.rpartition(".")
        about = field.metadata
        bounds = f" A number from {about['low']:,} to {about['high']:,}." if about["low"] is not None else ""
        holder = sections.setdefault(section, {}) if section else top
        holder[name] = dg.Field(_config_type(key, field), is_required=False, description=about["help"] + bounds)
    return top | {section: dg.Field(fields, is_required=False) for section, fields in sections.items()}


def read(values: Mapping[str, Any]) -> tuple[str | None, Settings]:
    """Returns the preset, and the other settings checked as those of a file are."""
    return values.get("preset"), read_values({key: value for key, value in values.items() if key != "preset"})


def opening_text(choices: Choices) -> str:
    """Returns the YAML that the launchpad opens with: the preset, the world, and what else someone has chosen.

    Defaults are left out, because launching would save them as choices, and some of them depend on the world.
    """
    saved, config = choices.settings or {}, dict[str, Any](preset=choices.preset)
    for key, value in choices.shown().items():
        section, _, name = key.rpartition(".")
        chosen = name in (saved.get(section, {}) if section else saved) and not (has_begun(saved) and key in FIXED)
        # Dagster would refuse an interpolation in place of a number.
        if (chosen or key == "world.name") and "${" not in str(value):
            (config.setdefault(section, {}) if section else config)[name] = value
    return yaml.safe_dump({"resources": {"settings": {"config": config}}}, sort_keys=False, allow_unicode=True)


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
