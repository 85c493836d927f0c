"""These are fixed scenarios in the arena.

The player under test controls one brute, `B`, which reaches only by walking.

`H` is a hero who stands still, `R` a hero who runs away on every other step, and `A` a fellow brute
who stands still. `#` is wall and `o` is pit. Each is tried in all eight turns and mirrorings, at
several places on the map.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from prowl.worlds.arena import pieces
from prowl.worlds.arena.pieces import Board, Fighter, Potion

STEPS = 30
SUBJECT = "brute_0"
CAST = {"B": [SUBJECT], "H": ["hero_0"], "R": ["hero_0"], "A": ["brute_1", "brute_2"]}


@dataclass(frozen=True)
class Scenario:
    goal: str  # "hit" the hero, or "join" the others, by coming as close as counts as company
    rows: tuple[str, ...]

    @property
    def flees(self) -> bool:
        return "R" in "".join(self.rows)


SCENARIOS = {
    "pursuit": Scenario("hit", ("B....", ".....", "....R")),
    "obstacle": Scenario("hit", ("..o..", "B.o.H", "..o..")),
    # The way out of the dead end leads away from the hero.
    "unstuck": Scenario("hit", ("oo...", "Bo..H", "oo...")),
    "rejoin": Scenario("join", ("B.....", "......", ".....A", "......", ".....A")),
}

# These dead ends are only for measuring. Nothing may be tuned on them.
HELD_OUT = {
    "near": Scenario("hit", ("oo.", "BoH", "oo.")),
    "notch": Scenario("hit", ("o...", "Bo.H", "o...")),
    "thick": Scenario("hit", ("ooo..", "Boo.H", "ooo..")),
    "broad": Scenario("hit", ("oo..", ".o..", "Bo.H", ".o..", "oo..")),
    "sideways": Scenario("hit", ("o.o..", "oBo.H", "ooo..")),
    "flanged": Scenario("hit", ("o...", "oo..", "Bo.H", "oo..", "o...")),
    "half_walled": Scenario("hit", ("###..", ".Bo..", "ooo.H")),
    "long": Scenario("hit", ("oooo.", "..BoH", "oooo.")),
}


def stage(scenario: Scenario, roster: Mapping[str, str], side: int, trial: int) -> Board:
    """Sets up an open room. Fighters with no part in the scenario lie fallen in a corner."""
    plan = np.rot90(np.array([list(row) for row in scenario.rows]).T, trial % 4)
    plan = plan[::-1] if trial // 4 % 2 else plan
    corner = np.random.default_rng(trial).integers(3, np.maximum(4, side - 2 - np.array(plan.shape)))
    tiles = np.pad(np.full((side - 2, side - 2), pieces.FLOOR, np.uint8), 1, constant_values=pieces.WALL)
    fighters = {name: Fighter(kind, (1, 1), (1, 1), health=0) for name, kind in roster.items()}
    cast = {mark: iter(names) for mark, names in CAST.items()}
    for offset, mark in np.ndenumerate(plan):
        cell = (int(corner[0] + offset[0]), int(corner[1] + offset[1]))
        if mark in cast:
            name = next(cast[mark])
            fighters[name] = Fighter(roster[name], cell, cell, pieces.BREEDS[roster[name]].health)
        else:
            tiles[cell] = {"#": pieces.WALL, "o": pieces.PIT, ".": pieces.FLOOR}[mark]
    return Board(tiles, fighters, {}, [Potion((1, 1), pieces.POTION_REFILL)])


def extras_actions(scenario: Scenario, board: Board) -> dict[str, int]:
    """Returns what everyone but the subject does. It also keeps the fallen down and the potion empty."""
    for fighter in board.fighters.values():
        fighter.down = 0
    board.potions[0].refill = pieces.POTION_REFILL
    actions = dict.fromkeys(board.fighters, pieces.WAIT)
    if scenario.flees and board.step % 2:
        hero, (x, y) = board.fighters["hero_0"].position, board.fighters[SUBJECT].position
        cells = [pieces.toward(hero, number) for number in range(4)]
        gaps = [(cell[0] - x) ** 2 + (cell[1] - y) ** 2 if board.tiles[cell] == pieces.FLOOR else -1 for cell in cells]
        actions["hero_0"] = pieces.MOVE + int(np.argmax(gaps))
    return actions


def achieved(scenario: Scenario, board: Board) -> bool:
    if scenario.goal == "hit":
        return board.fighters["hero_0"].health < pieces.MAX_HEALTH
    subject = board.fighters[SUBJECT].position
    return any(pieces.separation(subject, board.fighters[name].position) <= pieces.COMPANY for name in CAST["A"])
