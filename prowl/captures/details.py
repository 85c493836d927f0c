"""An export describes a whole episode in one cell of JSON, on the episode's first row."""

import json
from typing import Annotated, Any

import numpy as np
import pydantic

from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec

_Name = Annotated[str, pydantic.Field(max_length=200)]


class _Details(pydantic.BaseModel):
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**63)] = 0
    source: _Name = ""
    label: _Name = ""
    restored: bool = False
    infos: Annotated[dict[str, pydantic.FiniteFloat], pydantic.Field(max_length=32)] = {}
    tiles: list[str] = []  # a column of the map each, in hexadecimal


def written(episode: Episode) -> str:
    """Returns the cell for an episode."""
    given = {name: getattr(episode, name) for name in _Details.model_fields}
    given["tiles"] = [column.tobytes().hex() for column in episode.tiles]
    return json.dumps({name: value for name, value in given.items() if value} or {"seed": 0}, ensure_ascii=False)


def read(text: str, world: WorldSpec) -> dict[str, Any]:
    """Returns the cell's content as fields of an episode. A ValueError says what is wrong with it."""
    try:
        found = _Details.model_validate_json(text).model_dump()
    except pydantic.ValidationError as error:
        raise ValueError(" ".join([*map(str, error.errors()[0]["loc"]), error.errors()[0]["msg"]])) from None
    tiles = np.array([list(bytes.fromhex(column)) for column in found["tiles"]] or np.zeros((0, 0)), np.uint8)
    if bool(tiles.size) != bool(world.grid) or (world.grid and tiles.max() >= len(world.grid.tiles)):
        raise ValueError("the world has a grid, and it gives no map of its tiles" if world.grid else "it has a map")
    return found | {"tiles": tiles}
