"""The arena's pictures are drawn from entities and their properties, so they can show a learned world too."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from prowl.worlds.arena import pieces

CELL = 20  # pixels
_FINE = 3  # drawn this many times larger, then shrunk
_UNIT = CELL * _FINE

Properties = Mapping[str, Any]
Entities = Mapping[Any, Properties]


@dataclass(frozen=True)
class Look:
    floors: tuple[str, str]
    wall: str
    wall_face: str
    pit: str
    special: str
    sparkle: str


_LOOKS = {
    pieces.ICE: Look(("#44566b", "#485b71"), "#8fa9c2", "#62798f", "#0d1626", "#8fd0ea", "#e3f7ff"),
    pieces.LAVA: Look(("#392f30", "#3e3334"), "#7d625a", "#544039", "#0e0809", "#e2541b", "#ffc74d"),
    pieces.MUD: Look(("#3c4d34", "#405238"), "#848a70", "#595e4a", "#12303b", "#6b4c29", "#92703f"),
}
_BODIES = {"hero": "#ffd95e", "brute": "#e5484d", "shaman": "#b678f0"}


class Painter:
    def __init__(self, tiles: np.ndarray) -> None:
        look = _LOOKS.get(int(tiles.max()), _LOOKS[pieces.LAVA])
        self._ground = Image.new("RGB", (tiles.shape[0] * _UNIT, tiles.shape[1] * _UNIT))
        pen = ImageDraw.Draw(self._ground)
        for (x, y), tile in np.ndenumerate(tiles):
            plain = {pieces.WALL: look.wall, pieces.PIT: look.pit, pieces.FLOOR: look.floors[(x + y) % 2]}
            pen.rectangle(_box((x, y), -0.5, -0.5, 0.5, 0.5), plain.get(int(tile), look.special))
            if tile == pieces.WALL and (y + 1 == tiles.shape[1] or tiles[x, y + 1] != pieces.WALL):
                pen.rectangle(_box((x, y), -0.5, 0.15, 0.5, 0.5), look.wall_face)
            elif tile == pieces.ICE:
                pen.line(_box((x, y), -0.25, 0.15, 0.1, -0.2), look.sparkle, _FINE)
            elif tile > pieces.ICE:
                shift = (x * 3 + y * 5) % 4 / 10
                pen.ellipse(_box((x, y), shift - 0.3, -shift, shift - 0.05, 0.2 - shift), look.sparkle)

    def ground(self, pixels: int) -> Image.Image:
        """Draws the bare map, with this many pixels to a cell."""
        return self._ground.reduce(_UNIT // pixels)

    def paint(self, before: Entities, after: Entities, actions: Mapping[Any, int], moment: float) -> Image.Image:
        """Draws a moment, from 0 to 1, of the step between two states."""
        image = self._ground.copy()
        pen = ImageDraw.Draw(image)
        for name, now in reversed(list(after.items())):
            was = before.get(name, now)
            start, end = np.asarray(was["position"], float), np.asarray(now["position"], float)
            at = start + (end - start) * moment if np.abs(end - start).max() <= pieces.BOLT_SPEED else end
            swung = actions.get(name) == pieces.SWING and now["cooldown"] > was["cooldown"]
            _entity(pen, at, name, was, now, swung, moment)
        return image.reduce(_FINE)


def sprite(name: str, was: Properties, now: Properties, swung: bool, pixels: int) -> Image.Image:
    """Draws one entity during a step, in the middle of 3 by 3 clear cells."""
    image = Image.new("RGBA", (3 * _UNIT, 3 * _UNIT))
    _entity(ImageDraw.Draw(image), (1, 1), name, was, now, swung, 0.9)
    return image.reduce(_UNIT // pixels)


def _entity(
    pen: ImageDraw.ImageDraw, at: Any, name: str, was: Properties, now: Properties, swung: bool, moment: float
) -> None:
    if "refill" in now:
        _potion(pen, at, now)
    elif "heading" in now:
        _bolt(pen, at, int(now["heading"]), "hero" in name)
    else:
        _fighter(pen, at, name.partition("_")[0], was, now, swung, moment)


def _box(at: Any, *offsets: float) -> list[float]:
    """Pixels for (x, y) offsets from a cell's centre."""
    return [(at[index % 2] + 0.5 + offset) * _UNIT for index, offset in enumerate(offsets)]


def _potion(pen: ImageDraw.ImageDraw, at: Any, potion: Mapping[str, Any]) -> None:
    pen.ellipse(_box(at, -0.25, -0.15, 0.25, 0.35), None if potion["refill"] else "#4dea8a", "#c9f7da", _FINE)
    pen.rectangle(_box(at, -0.08, -0.35, 0.08, -0.15), "#c9f7da")


def _bolt(pen: ImageDraw.ImageDraw, at: Any, heading: int, is_arrow: bool) -> None:
    (dx, dy), colour = pieces.DIRECTIONS[heading], "#fff6cf" if is_arrow else "#f7a8ff"
    pen.line(_box(at, -0.6 * dx, -0.6 * dy, 0, 0), colour, 2 * _FINE)
    if is_arrow:
        pen.polygon(_box(at, 0.35 * dx, 0.35 * dy, 0.2 * dy, 0.2 * dx, -0.2 * dy, -0.2 * dx), colour)
    else:
        pen.ellipse(_box(at, -0.2, -0.2, 0.2, 0.2), colour)


def _fighter(
    pen: ImageDraw.ImageDraw,
    at: Any,
    kind: str,
    was: Mapping[str, Any],
    now: Mapping[str, Any],
    swung: bool,
    moment: float,
) -> None:
    colour, dark = _BODIES[kind], "#15110f"
    if not now["health"]:
        if was["health"]:
            for flip in (1, -1):
                pen.line(_box(at, -0.35, -0.35 * flip, 0.35, 0.35 * flip), colour, 3 * _FINE)
        else:
            pen.arc(_box(at, -0.25, -0.25, 0.25, 0.25), -90, -89 + 359 * now["down"] / pieces.DOWN_STEPS, colour, _FINE)
        return
    if swung:
        pen.arc(_box(at, -0.95, -0.95, 0.95, 0.95), 360 * moment - 200, 360 * moment, colour, 2 * _FINE)
    fill = "#ffffff" if now["health"] < was["health"] and moment < 1 else colour
    if kind == "hero":
        pen.ellipse(_box(at, -0.42, -0.42, 0.42, 0.42), fill, dark, _FINE)
    elif kind == "brute":
        pen.polygon(
            _box(at, -0.38, 0.4, -0.38, -0.45, -0.15, -0.22, 0.15, -0.22, 0.38, -0.45, 0.38, 0.4), fill, dark, _FINE
        )
    else:
        pen.polygon(_box(at, 0, -0.52, 0.45, 0.42, -0.45, 0.42), fill, dark, _FINE)
    for side in (-0.14, 0.14):
        pen.rectangle(_box(at, side - 0.05, 0, side + 0.05, 0.16), dark)
    if (share := now["health"] / pieces.BREEDS[kind].health) < 1:
        pen.rectangle(_box(at, -0.45, -0.68, 0.45, -0.54), dark)
        pen.rectangle(_box(at, -0.45, -0.68, 0.9 * share - 0.45, -0.54), "#4dea8a")
