"""Maps are generated at random. Each family has its own layout, and one tile that only it uses."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from prowl.worlds.arena import pieces
from prowl.worlds.arena.pieces import FLOOR, PIT, WALL, Board, Cell, Fighter, Potion


@dataclass(frozen=True)
class Family:
    """A family is one sort of map. Its counts are for every 18 by 18 cells."""

    tile: int
    room: int  # cells between partition walls
    pillars: int
    pits: int
    patches: int
    patch_size: int


FAMILIES = {
    "glacier": Family(pieces.ICE, room=9, pillars=3, pits=6, patches=4, patch_size=14),
    "forge": Family(pieces.LAVA, room=6, pillars=0, pits=4, patches=4, patch_size=5),
    "swamp": Family(pieces.MUD, room=12, pillars=4, pits=8, patches=5, patch_size=10),
}
_BAR, _CORNER, _DEAD_END = [[1, 1, 1]], [[1, 1, 1], [1, 0, 0]], [[1, 1, 1], [1, 0, 1]]
_PIT_SHAPES = (_BAR, _BAR, _CORNER, _DEAD_END, _DEAD_END, _DEAD_END)


def side_for(fighters: int) -> int:
    """Maps grow with their fighters, so that they are always about as crowded."""
    return max(12, round(18 * (fighters / 20) ** 0.5))


def potions_for(fighters: int) -> int:
    return max(1, fighters // 10)


def generate(roster: dict[str, str], family: Family, random: np.random.Generator) -> Board:
    """Makes a board for the kinds in `roster`. Heroes start together, and monsters all over the rest."""
    side, potions = side_for(len(roster)), potions_for(len(roster))
    heroes = sum(kind == "hero" for kind in roster.values())
    while True:
        tiles = _terrain(side, family, random)
        spots = _spots(tiles, random)
        if len(spots) >= len(roster) + potions and _passable(tiles).sum() > 0.6 * (side - 2) ** 2:
            break
    camp = spots[0]
    spots.sort(key=lambda cell: abs(cell[0] - camp[0]) + abs(cell[1] - camp[1]))
    gap = min(3, len(spots) - len(roster) - potions)
    rest = spots[heroes + gap :]
    places = iter([*spots[:heroes], *(rest[index] for index in random.permutation(len(rest)))])
    fighters = {
        name: Fighter(kind, home := next(places), home, pieces.BREEDS[kind].health) for name, kind in roster.items()
    }
    return Board(tiles, fighters, {}, [Potion(next(places)) for _ in range(potions)])


def _terrain(side: int, family: Family, random: np.random.Generator) -> np.ndarray:
    tiles = np.full((side, side), FLOOR, np.uint8)

    def count(per_map: int) -> range:
        return range(round(per_map * (side / 18) ** 2))

    for _ in count(family.patches):
        cell = random.integers(1, side - 1, 2)
        for _ in range(family.patch_size):
            tiles[tuple(cell)] = family.tile
            cell = np.clip(cell + pieces.DIRECTIONS[random.integers(4)], 1, side - 2)
    for _ in count(family.pits):
        shape = np.rot90(np.array(_PIT_SHAPES[random.integers(len(_PIT_SHAPES))], bool), int(random.integers(4)))
        x, y = random.integers(1, side - 3, 2)
        tiles[x : x + shape.shape[0], y : y + shape.shape[1]][shape] = PIT
    for _ in count(family.pillars):
        x, y = random.integers(2, side - 2, 2)
        tiles[x : x + random.integers(1, 3), y] = WALL

    cuts = [[int(at + random.integers(-1, 2)) for at in range(family.room, side - 4, family.room)] for _ in range(2)]
    for grid, lines in zip((tiles, tiles.T), cuts, strict=True):
        grid[lines] = WALL
    for grid, lines, crossings in zip((tiles, tiles.T), cuts, cuts[::-1], strict=True):
        for line in lines:
            for start, end in zip([0, *crossings], [*crossings, side - 1], strict=True):
                for door in random.integers(start + 1, end, 1 + (end - start) // 7):
                    grid[line - 1 : line + 2, door] = FLOOR
    tiles[[0, -1]] = tiles[:, [0, -1]] = WALL

    regions, _ = ndimage.label(_passable(tiles))
    tiles[(regions > 0) & (regions != np.bincount(regions[regions > 0]).argmax())] = WALL
    return tiles


def _passable(tiles: np.ndarray) -> np.ndarray:
    return ~np.isin(tiles, pieces.IMPASSABLE)


def _spots(tiles: np.ndarray, random: np.random.Generator) -> list[Cell]:
    """Gives floor cells in random order, no two of them touching."""
    free, spots = tiles == FLOOR, []
    for x, y in random.permutation(np.argwhere(free)).tolist():
        if free[x, y]:
            spots.append((x, y))
            free[x - 1 : x + 2, y - 1 : y + 2] = False
    return spots
