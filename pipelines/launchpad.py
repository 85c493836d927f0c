"""Prowl's settings as Dagster's launchpad shows them."""

import types
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import dagster as dg

from prowl.config.presets import PRESETS
from prowl.config.reading import FIELDS, Settings, read_values


def schema() -> dict[str, Any]:
    """Every field is optional: what is left out keeps the workspace's value."""
    preset = dg.Enum("Preset", [dg.EnumValue(name) for name in PRESETS])
    top: dict[str, Any] = {"preset": dg.Field(preset, is_required=False, description="Sizes and effort.")}
    sections: dict[str, dict[str, dg.Field]] = {}
    for key, field in FIELDS.items():
        section, _, name = key.rpartition(".")
        about, kind = field.metadata, get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
        bounds = f" A number from {about['low']:,} to {about['high']:,}." if about["low"] is not None else ""
        # Dagster's YAML reads 1e-4 as text, and its Float would refuse that. `read` checks these instead.
        shown: Any = dg.Permissive() if get_origin(kind) is dict else dg.Any if kind is float else kind
        holder = sections.setdefault(section, {}) if section else top
        holder[name] = dg.Field(shown, is_required=False, description=about["help"] + bounds)
    return top | {section: dg.Field(fields, is_required=False) for section, fields in sections.items()}


def read(values: Mapping[str, Any]) -> tuple[str | None, Settings]:
    """The preset, and the other settings checked as those of a file are."""
    return values.get("preset"), read_values({key: value for key, value in values.items() if key != "preset"})
