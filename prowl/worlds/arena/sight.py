"""A fighter observes only what is near and in line of sight."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from prowl.worlds.arena import pieces
from prowl.worlds.arena.pieces import Board, Cell, Fighter

RADIUS, GROUND_RADIUS = 5, 2
UNSEEN = len(pieces.TILES)


@dataclass(frozen=True)
class Listing:
    """A listing has a row for each near thing: present, dx, dy, a flag for each kind, health and cooldown."""

    kinds: tuple[str, ...]
    rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, 5 + len(self.kinds)


LISTINGS = {
    "heroes": {"foes": Listing(("brute", "shaman", "hex"), 5), "friends": Listing(("hero", "potion"), 3)},
    "monsters": {"foes": Listing(("hero", "arrow"), 3), "friends": Listing(("brute", "shaman", "potion"), 3)},
}


def observation_space(side: str, map_side: int) -> spaces.Dict:
    listed = [(name, spaces.Box(-RADIUS, pieces.MAX_HEALTH, listing.shape)) for name, listing in LISTINGS[side].items()]
    return spaces.Dict(
        [
            *listed,
            ("ground", spaces.Box(0, UNSEEN, (2 * GROUND_RADIUS + 1,) * 2, np.uint8)),
            ("position", spaces.Box(0, map_side - 1, (2,))),
            ("self", spaces.MultiDiscrete([pieces.MAX_HEALTH + 1, pieces.SHOT_COOLDOWN + 1, pieces.STUCK + 1])),
        ]
    )


@cache
def _between(dx: int, dy: int) -> tuple[Cell, ...]:
    """Returns the cells that a line crosses, one for each step along its longer axis."""
    steps = max(abs(dx), abs(dy))

    def along(total: int, index: int) -> int:
        return int(math.copysign((2 * abs(total) * index + steps) // (2 * steps), total))

    return tuple((along(dx, index), along(dy, index)) for index in range(1, steps))


class Sight:
    """It works out the lines of sight on one map."""

    def __init__(self, tiles: np.ndarray) -> None:
        self._padded = np.pad(tiles, GROUND_RADIUS, constant_values=pieces.WALL)
        self._walls = {
            (x - GROUND_RADIUS, y - GROUND_RADIUS) for x, y in np.argwhere(self._padded == pieces.WALL).tolist()
        }
        self._ground: dict[Cell, np.ndarray] = {}

    def sees(self, origin: Cell, cell: Cell) -> bool:
        dx, dy = cell[0] - origin[0], cell[1] - origin[1]
        near = -RADIUS <= dx <= RADIUS and -RADIUS <= dy <= RADIUS
        return near and not any((origin[0] + x, origin[1] + y) in self._walls for x, y in _between(dx, dy))

    def observe(self, board: Board) -> dict[str, dict[str, Any]]:
        things = [
            (fighter.kind, fighter.position, fighter.health, fighter.cooldown)
            for fighter in board.fighters.values()
            if fighter.health
        ]
        shooters = ((fighter, board.bolts[name]) for name, fighter in board.fighters.items() if name in board.bolts)
        things += [(str(owner.breed.bolt), bolt.position, 0, 0) for owner, bolt in shooters]
        things += [("potion", potion.position, 0, 0) for potion in board.potions if not potion.refill]
        pools = {
            listing: [thing for thing in things if thing[0] in listing.kinds]
            for side in LISTINGS.values()
            for listing in side.values()
        }
        return {
            name: {
                key: self._rows(fighter, listing, pools[listing])
                for key, listing in LISTINGS[fighter.breed.side].items()
            }
            | {
                "ground": self._ground_at(fighter.position).copy(),
                "position": np.array(fighter.position, np.float32),
                "self": np.array([fighter.health, fighter.cooldown, fighter.forced]),
            }
            for name, fighter in board.fighters.items()
        }

    def _rows(self, fighter: Fighter, listing: Listing, things: list[tuple[str, Cell, int, int]]) -> np.ndarray:
        x, y = origin = fighter.position
        seen = [
            (1, cell[0] - x, cell[1] - y, *(kind == listed_kind for listed_kind in listing.kinds), health, cooldown)
            for kind, cell, health, cooldown in things
            if self.sees(origin, cell) and not (cell == origin and kind == fighter.kind and fighter.health)
        ]
        rows = np.zeros(listing.shape, np.float32)
        if seen:
            rows[: len(seen)] = sorted(seen, key=lambda row: row[1] ** 2 + row[2] ** 2)[: listing.rows]
        return rows

    def _ground_at(self, origin: Cell) -> np.ndarray:
        if origin not in self._ground:
            (x, y), size = origin, 2 * GROUND_RADIUS + 1
            ground = self._padded[x : x + size, y : y + size].copy()
            for column, row in np.ndindex(size, size):
                if not self.sees(origin, (x + column - GROUND_RADIUS, y + row - GROUND_RADIUS)):
                    ground[column, row] = UNSEEN
            self._ground[origin] = ground
        return self._ground[origin]
