"""A fighter's own frame shows the cells within its range of sight, darkened where a wall hides them."""

from functools import lru_cache

import numpy as np
from PIL import Image

from prowl.worlds.adapter import Camera
from prowl.worlds.arena import drawing, pieces
from prowl.worlds.arena.drawing import Entities
from prowl.worlds.arena.pieces import Cell
from prowl.worlds.arena.sight import RADIUS, Sight

CAMERA = Camera(RADIUS, pixels=12)
_HIDDEN = 0.35  # of full brightness


def draw(before: Entities, after: Entities, tiles: np.ndarray, viewer: str) -> np.ndarray:
    """Returns an RGB picture. A fighter that was hurt in this step flashes white, and one that fell is a cross."""
    x, y = origin = _cell(after[viewer])
    ground, visible = _surroundings(tiles.astype(np.uint8).tobytes(), tiles.shape, origin)
    frame = ground.copy()
    for name, now in reversed(list(after.items())):
        at = _cell(now)
        if (patch := (at[0] - x + RADIUS, at[1] - y + RADIUS)) in visible:
            sprite = _sprite(name.rpartition("_")[0], _facts(before.get(name, now)), _facts(now))
            frame.paste(sprite, ((patch[0] - 1) * CAMERA.pixels, (patch[1] - 1) * CAMERA.pixels), sprite)
    return np.asarray(frame)


def _cell(entity: drawing.Properties) -> Cell:
    return int(entity["position"][0]), int(entity["position"][1])


def _facts(entity: drawing.Properties) -> tuple[tuple[str, int], ...]:
    return tuple(
        (key, int(entity[key])) for key in ("health", "cooldown", "down", "heading", "refill") if key in entity
    )


@lru_cache(maxsize=2048)
def _sprite(name: str, was: tuple[tuple[str, int], ...], now: tuple[tuple[str, int], ...]) -> Image.Image:
    swung = ("cooldown", 0) in was and ("cooldown", pieces.SWING_COOLDOWN) in now
    return drawing.sprite(name, dict(was), dict(now), swung, CAMERA.pixels)


@lru_cache(maxsize=64)
def _map(data: bytes, shape: tuple[int, ...]) -> tuple[np.ndarray, Sight]:
    tiles = np.frombuffer(data, np.uint8).reshape(shape)
    painter = drawing.Painter(np.pad(tiles, RADIUS, constant_values=pieces.WALL))
    return np.asarray(painter.ground(CAMERA.pixels)), Sight(tiles)


@lru_cache(maxsize=256)
def _surroundings(data: bytes, shape: tuple[int, ...], origin: Cell) -> tuple[Image.Image, set[Cell]]:
    (ground, sight), (x, y), pixels = _map(data, shape), origin, CAMERA.pixels
    patches = [(i, j) for i in range(CAMERA.side) for j in range(CAMERA.side)]
    visible = {(i, j) for i, j in patches if sight.sees(origin, (x + i - RADIUS, y + j - RADIUS))}
    light = np.array([1 if patch in visible else _HIDDEN for patch in patches], np.float32).reshape(CAMERA.side, -1).T
    part = ground[y * pixels :, x * pixels :][: CAMERA.size, : CAMERA.size]
    return Image.fromarray((part * light.repeat(pixels, 0).repeat(pixels, 1)[..., None]).astype(np.uint8)), visible
