"""A schema joins a world to the names that its numbers have in tables."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from prowl.captures.spec import Field
from world_model.data.properties import JSON_CONFIG, columns_of
from world_model.data.spec import WorldSpec


@dataclass(frozen=True)
class Schema:
    """A world, with the columns that hold its properties and actions in a table."""

    __pydantic_config__ = JSON_CONFIG

    world: WorldSpec
    properties: dict[str, Field]  # a kind whose property is narrower has the first of its columns
    actions: dict[str, Field]  # none where no action was recorded
    takes: dict[str, tuple[str, ...]]  # each kind's action columns
    has_rewards: bool = True

    @property
    def missing(self) -> str | None:
        """Names what agents would need and the recordings don't have: actions, rewards or both."""
        return (
            " or ".join(name for name, has in (("actions", self.actions), ("rewards", self.has_rewards)) if not has)
            or None
        )

    def action_field(self, column: str) -> Field:
        return next(field for field in self.actions.values() if column in field.columns)

    @staticmethod
    def of(world: WorldSpec) -> "Schema":
        """Returns the schema of a world that a simulator declared."""
        widest = {
            declared.name: declared
            for declared in sorted((p for kind in world.kinds for p in kind.properties), key=lambda p: p.size)
        }
        order = dict.fromkeys(column.property for column in world.columns)
        properties = {name: Field(tuple(column.name for column in columns_of([widest[name]]))) for name in order}
        width = world.action_width
        columns = tuple(f"action[{index}]" for index in range(width)) if width > 1 else ("action",)
        takes = {role.name: columns[: role.actions.width] for role in world.roles}
        return Schema(world, properties, {"action": Field(columns)}, takes)

    def to_json(self) -> dict[str, Any]:
        return json.loads(_CODEC.dump_json(self))

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Schema":
        return _CODEC.validate_python(data)


_CODEC = TypeAdapter(Schema)
