"""The arena is made of these tiles, fighters, bolts and potions."""

from dataclasses import dataclass

import numpy as np

Cell = tuple[int, int]  # x to the right, y downward

TILES = ("wall", "floor", "pit", "ice", "lava", "mud")
WALL, FLOOR, PIT, ICE, LAVA, MUD = range(len(TILES))
IMPASSABLE = (WALL, PIT)  # sight and bolts cross a pit

DIRECTIONS: tuple[Cell, ...] = ((0, -1), (1, 0), (0, 1), (-1, 0))
# Actions: wait, a move in each direction, a swing, and a shot in each direction.
WAIT, MOVE, SWING, SHOOT, ACTIONS = 0, 1, 5, 6, 10
# A fighter's `forced` is free, MOVE plus a direction, or stuck. It overrides the next move.
FREE, STUCK = 0, 5

SWING_COOLDOWN, SHOT_COOLDOWN = 2, 4
BOLT_SPEED, BOLT_FUEL = 2, 2  # it flies for one step more than its fuel, so it is gone before the next shot
DOWN_STEPS = 5
POTION_HEALING, POTION_REFILL = 3, 11
COMPANY = 2  # cells on each axis


@dataclass(frozen=True)
class Breed:
    side: str
    health: int
    swing: int  # damage, or 0 for no swing
    bolt: str | None


BREEDS = {
    "hero": Breed("heroes", health=8, swing=2, bolt="arrow"),
    "brute": Breed("monsters", health=3, swing=1, bolt=None),
    "shaman": Breed("monsters", health=2, swing=0, bolt="hex"),
}
MAX_HEALTH = max(breed.health for breed in BREEDS.values())


@dataclass
class Fighter:
    kind: str
    position: Cell
    home: Cell
    health: int
    cooldown: int = 0
    forced: int = FREE
    down: int = 0  # steps since it fell

    @property
    def breed(self) -> Breed:
        return BREEDS[self.kind]


@dataclass
class Bolt:
    position: Cell
    heading: int
    fuel: int = BOLT_FUEL


@dataclass
class Potion:
    position: Cell
    refill: int = 0  # steps until it can be drunk


@dataclass
class Board:
    """A board is the whole state of a game."""

    tiles: np.ndarray  # [x, y], walled all round
    fighters: dict[str, Fighter]
    bolts: dict[str, Bolt]  # by the fighter who shot it
    potions: list[Potion]
    step: int = 0


def is_possible(board: Board) -> bool:
    """Says whether the game could reach this board. A learned world may put things where the game never could."""
    standing = [fighter.position for fighter in board.fighters.values() if fighter.health]
    return (
        len(set(standing)) == len(standing)
        and all(board.tiles[cell] not in IMPASSABLE for cell in standing)
        and all(board.tiles[bolt.position] != WALL for bolt in board.bolts.values())
        and all(fighter.health <= fighter.breed.health for fighter in board.fighters.values())
    )


def toward(cell: Cell, direction: int) -> Cell:
    return cell[0] + DIRECTIONS[direction][0], cell[1] + DIRECTIONS[direction][1]


def separation(first: Cell, second: Cell) -> int:
    """Returns the larger of the distances along the two axes."""
    return max(abs(first[0] - second[0]), abs(first[1] - second[1]))
