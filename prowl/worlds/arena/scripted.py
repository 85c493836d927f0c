"""The scripted players know the map, but hunt only what they can see."""

from collections import deque

import numpy as np

from prowl.worlds.arena import pieces
from prowl.worlds.arena.pieces import MOVE, SHOOT, SWING, WAIT, Board, Cell, Fighter, toward
from prowl.worlds.arena.sight import Sight

_SKILLS = (0.2, 0.5, 0.8, 0.95)


class Script:
    """A script plays every fighter for one episode. A fighter's skill is how often it doesn't act at random."""

    def __init__(self, board: Board, seed: int, skill: float | None = None) -> None:
        self._random, self._tiles, self._sight = np.random.default_rng(seed), board.tiles, Sight(board.tiles)
        self._skills = {name: self._random.choice(_SKILLS) if skill is None else skill for name in board.fighters}
        self._floor = [(x, y) for x, y in np.argwhere(board.tiles == pieces.FLOOR).tolist()]
        self._goals: dict[str, Cell] = {}
        self._distances: dict[Cell, dict[Cell, int]] = {}

    def act(self, board: Board) -> dict[str, int]:
        return {
            name: self._choose(board, name)
            if self._random.random() < skill
            else int(self._random.integers(pieces.ACTIONS))
            for name, skill in self._skills.items()
        }

    def _choose(self, board: Board, name: str) -> int:
        me = board.fighters[name]
        if not me.health:
            return WAIT
        seen = [
            other
            for other in board.fighters.values()
            if other.health and other is not me and self._sight.sees(me.position, other.position)
        ]
        seen.sort(key=lambda other: abs(other.position[0] - me.position[0]) + abs(other.position[1] - me.position[1]))
        foes = [other.position for other in seen if other.breed.side != me.breed.side]
        friends = [other.position for other in seen if other.breed.side == me.breed.side]
        potions = [
            potion.position
            for potion in board.potions
            if not potion.refill and self._sight.sees(me.position, potion.position)
        ]
        if not me.cooldown and (attack := _attack(me, foes)) is not None:
            return attack
        if potions and me.health < me.breed.health:
            self._goals[name] = potions[0]
        elif foes:
            self._goals[name] = foes[0]
        elif friends and pieces.separation(friends[0], me.position) > pieces.COMPANY:
            self._goals[name] = friends[0]
        elif self._goals.get(name, me.position) == me.position:
            self._goals[name] = self._floor[self._random.integers(len(self._floor))]
        distances = self._distances_to(self._goals[name])
        costs = [distances.get(toward(me.position, heading), 10**6) + self._random.random() for heading in range(4)]
        return MOVE + int(np.argmin(costs))

    def _distances_to(self, goal: Cell) -> dict[Cell, int]:
        if goal not in self._distances:
            found, frontier, tiles = {goal: 0}, deque([goal]), self._tiles.tolist()
            while frontier:
                x, y = cell = frontier.popleft()
                for beside in ((x, y - 1), (x + 1, y), (x, y + 1), (x - 1, y)):
                    if beside not in found and tiles[beside[0]][beside[1]] not in pieces.IMPASSABLE:
                        found[beside] = found[cell] + 1
                        frontier.append(beside)
            self._distances[goal] = found
        return self._distances[goal]


def _attack(me: Fighter, foes: list[Cell]) -> int | None:
    for x, y in foes:
        dx, dy = x - me.position[0], y - me.position[1]
        if me.breed.swing and abs(dx) + abs(dy) == 1:
            return SWING
        if me.breed.bolt and (dx == 0) != (dy == 0):
            return SHOOT + pieces.DIRECTIONS.index((int(np.sign(dx)), int(np.sign(dy))))
    return None
