"""These rules make one step of the arena. Everything happens at once, judged on where things stood before it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from prowl.worlds.arena import pieces
from prowl.worlds.arena.pieces import FREE, MOVE, SHOOT, STUCK, SWING, Board, Bolt, Cell, Fighter, Potion, toward

HIT_REWARD, HURT_REWARD, POTION_REWARD, LONELY_REWARD = 1.0, -0.2, 0.5, -0.1


def intended_direction(fighter: Fighter, action: int) -> int | None:
    move = action if fighter.forced == FREE else fighter.forced
    return move - MOVE if fighter.health and MOVE <= move < MOVE + 4 else None


def step(board: Board, actions: Mapping[str, int]) -> tuple[Board, dict[str, float], dict[str, int]]:
    """Returns the next board, with each fighter's reward and the hits that it landed."""
    standing = {fighter.position: name for name, fighter in board.fighters.items() if fighter.health}
    fight = _Fight(board, standing)
    bolts = {owner: flown for owner, bolt in board.bolts.items() if (flown := fight.fly(owner, bolt))}
    cooldowns = {name: fight.attack(name, actions[name], bolts) for name in standing.values()}
    drinkers = {
        standing[potion.position] for potion in board.potions if not potion.refill and potion.position in standing
    }
    potions = [
        Potion(
            potion.position,
            potion.refill - 1 if potion.refill else pieces.POTION_REFILL * (potion.position in standing),
        )
        for potion in board.potions
    ]
    directions = {name: intended_direction(board.fighters[name], actions[name]) for name in standing.values()}
    targets = {
        name: toward(board.fighters[name].position, direction)
        for name, direction in directions.items()
        if direction is not None
    }
    claims = Counter(targets.values())

    fighters, rewards = {}, dict.fromkeys(board.fighters, 0.0)
    for name, fighter in board.fighters.items():
        if not fighter.health:
            fighters[name] = _recover(fighter, standing)
            continue
        position, forced, target = fighter.position, FREE, targets.get(name)
        if target and board.tiles[target] not in pieces.IMPASSABLE and target not in standing and claims[target] == 1:
            footing = {pieces.ICE: MOVE + (directions[name] or 0), pieces.MUD: STUCK}
            position, forced = target, footing.get(board.tiles[target], FREE)
        if name in fight.shoves:
            forced = MOVE + fight.shoves[name]
        damage = fight.damage[name] + int(board.tiles[fighter.position] == pieces.LAVA)
        health = min(max(fighter.health - damage + pieces.POTION_HEALING * (name in drinkers), 0), fighter.breed.health)
        fighters[name] = replace(fighter, position=position, health=health, cooldown=cooldowns[name], forced=forced)
        rewards[name] = HURT_REWARD * damage + POTION_REWARD * (name in drinkers) + LONELY_REWARD * _alone(board, name)
    for name, hits in fight.hits.items():
        rewards[name] += HIT_REWARD * hits
    return Board(board.tiles, fighters, bolts, potions, board.step + 1), rewards, fight.hits


class _Fight:
    """A fight collects the blows of one step."""

    def __init__(self, board: Board, standing: dict[Cell, str]) -> None:
        self._board, self._standing = board, standing
        self.damage: Counter[str] = Counter()
        self.hits: Counter[str] = Counter()
        self.shoves: dict[str, int] = {}

    def attack(self, name: str, action: int, bolts: dict[str, Bolt]) -> int:
        """Returns the fighter's next cooldown. A swing hits all four neighbours and knocks them back."""
        fighter = self._board.fighters[name]
        if fighter.cooldown:
            return fighter.cooldown - 1
        if action >= SHOOT and fighter.breed.bolt:
            bolts[name] = Bolt(fighter.position, action - SHOOT)
            return pieces.SHOT_COOLDOWN
        if action == SWING and fighter.breed.swing:
            for direction in range(4):
                if victim := self._strike(name, toward(fighter.position, direction), fighter.breed.swing):
                    self.shoves[victim] = min(direction, self.shoves.get(victim, direction))
            return pieces.SWING_COOLDOWN
        return 0

    def fly(self, owner: str, bolt: Bolt) -> Bolt | None:
        """A bolt hurts every foe on the cells that it crosses in this step, and is then spent."""
        cell, spent = bolt.position, not bolt.fuel
        for _ in range(pieces.BOLT_SPEED):
            cell = toward(cell, bolt.heading)
            if self._board.tiles[cell] == pieces.WALL:
                return None
            spent |= bool(self._strike(owner, cell, 1))
        return None if spent else Bolt(cell, bolt.heading, bolt.fuel - 1)

    def _strike(self, attacker: str, cell: Cell, damage: int) -> str | None:
        fighters, victim = self._board.fighters, self._standing.get(cell)
        if victim is None or fighters[victim].breed.side == fighters[attacker].breed.side:
            return None
        self.damage[victim] += damage
        self.hits[attacker] += 1
        return victim


def _recover(fighter: Fighter, standing: dict[Cell, str]) -> Fighter:
    """The fallen go home, and rise there once they have rested and nobody is on or beside the spot."""
    crowded = fighter.home in standing or any(toward(fighter.home, direction) in standing for direction in range(4))
    rises = fighter.down == pieces.DOWN_STEPS and not crowded
    health, down = (fighter.breed.health, 0) if rises else (0, min(fighter.down + 1, pieces.DOWN_STEPS))
    return Fighter(fighter.kind, fighter.home, fighter.home, health, down=down)


def _alone(board: Board, name: str) -> bool:
    fighter = board.fighters[name]
    return not any(
        other is not fighter
        and pieces.separation(other.position, fighter.position) <= pieces.COMPANY
        and other.health
        and other.breed.side == fighter.breed.side
        for other in board.fighters.values()
    )
