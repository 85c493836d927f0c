"""Shows Prowl's settings in Dagster's launchpad, and reads them back."""

import json
import types
from collections.abc import Mapping
from dataclasses import Field
from typing import Any, get_args, get_origin

import dagster as dg

from prowl.config.layers import FIXED, Choices, has_begun
from prowl.config.presets import PRESETS
from prowl.config.reading import FIELDS, Settings, read_values

_HEADER = """\
# The workspace remembers what you launch with. To change a setting, take away its "#".
resources:
  settings:
    config:"""


def schema(*, empty_sections: bool = False) -> dict[str, Any]:
    """Every field is optional, and what is left out keeps the workspace's value.

    With `empty_sections`, a section may also be named with nothing under it.
    """
    preset = dg.Enum("Preset", [dg.EnumValue(name) for name in PRESETS])
    top: dict[str, Any] = {"preset": dg.Field(preset, is_required=False, description="Sizes and effort.")}
    sections: dict[str, dict[str, dg.Field]] = {}
    for key, field in FIELDS.items():
        section, _, name = key.rpartition(".")
        about = field.metadata
        bounds = f" A number from {about['low']:,} to {about['high']:,}." if about["low"] is not None else ""
        holder = sections.setdefault(section, {}) if section else top
        holder[name] = dg.Field(_config_type(key, field), is_required=False, description=about["help"] + bounds)
    return top | {
        section: dg.Field(dg.Noneable(fields) if empty_sections else fields, is_required=False)
        for section, fields in sections.items()
    }


def read(values: Mapping[str, Any]) -> tuple[str | None, Settings]:
    """Returns the preset, and the other settings checked as those of a file are."""
    return values.get("preset"), read_values({key: value for key, value in values.items() if key != "preset"})


def opening_text(choices: Choices) -> str:
    """Returns the YAML that the launchpad opens with. It has the value of every setting that can still be changed.

    Only what someone has chosen is live. The rest are comments, so that launching saves no default as a choice.
    """
    saved = choices.settings or {}
    begun = has_begun(saved)
    sections: dict[str, list[str]] = {"": [f"{'' if saved else '# '}preset: {choices.preset}"]}
    for key, value in choices.shown().items():
        if begun and key in FIXED and key != "world.name":
            continue
        section, _, name = key.rpartition(".")
        chosen = name in (saved.get(section, {}) if section else saved)
        interpolated = "${" in str(value)  # Dagster would refuse that text in place of a number.
        line = f"{name}: {json.dumps(value, ensure_ascii=False)}"
        sections.setdefault(section, []).append(line if chosen and not interpolated else f"# {line}")
    lines = [_HEADER, *(f"      {line}" for line in sections.pop(""))]
    # The sections in which something is chosen come first.
    for section in sorted(sections, key=lambda name: all(line.startswith("#") for line in sections[name])):
        lines += [f"      {section}:", *(f"        {line}" for line in sections[section])]
    return "\n".join(lines) + "\n"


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
