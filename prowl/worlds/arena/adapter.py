"""The arena's entity adapter declares what exists and what is seen, and nothing of what happens."""

from typing import Any

import numpy as np

from prowl.worlds.adapter import (
    Apart,
    Camera,
    Control,
    Entities,
    Entity,
    Grid,
    InRange,
    Kind,
    Layout,
    Nearest,
    OffTiles,
    Own,
    Property,
    Range,
    Surroundings,
)
from prowl.worlds.arena import frames, pieces, sight
from prowl.worlds.arena.pieces import BREEDS, Board, Bolt, Fighter, Potion


def _count(name: str, highest: int) -> Property:
    return Property(name, "categorical", classes=highest + 1)


_POSITION = Property("position", size=2)
_FIGHTER = (
    _POSITION,
    Property("home", size=2, static=True),
    _count("health", pieces.MAX_HEALTH),
    _count("cooldown", pieces.SHOT_COOLDOWN),
    _count("forced", pieces.STUCK),
    _count("down", pieces.DOWN_STEPS),
)
_BOLT = (_POSITION, _count("heading", 3), _count("fuel", pieces.BOLT_FUEL))
_POTION = (Property("position", size=2, static=True), _count("refill", pieces.POTION_REFILL))


class ArenaAdapter:
    def layout(self, env: Any) -> Layout:
        board: Board = env.board
        standing = Range("health", 1, pieces.MAX_HEALTH)
        kinds = [Kind(name, _FIGHTER, _view(breed.side), shown=standing, home="home") for name, breed in BREEDS.items()]
        kinds += [Kind(breed.bolt, _BOLT) for breed in BREEDS.values() if breed.bolt]
        kinds.append(Kind("potion", _POTION, shown=Range("refill", 0, 0)))
        fighters = board.fighters.items()
        entities = [Entity(name, fighter.kind, fighter.breed.side) for name, fighter in fighters]
        entities += [
            Entity(bolt_name(name), fighter.breed.bolt, owner=name) for name, fighter in fighters if fighter.breed.bolt
        ]
        entities += [Entity(f"potion_{index}", "potion") for index in range(len(board.potions))]
        invariants: tuple[OffTiles | Apart | InRange, ...] = (
            OffTiles(tuple(BREEDS), ("wall", "pit")),
            OffTiles(("arrow", "hex"), ("wall",)),
            Apart(tuple(BREEDS)),
            *(InRange((name,), Range("health", 0, breed.health)) for name, breed in BREEDS.items()),
        )
        grid = Grid(pieces.TILES, opaque=("wall",), reach=pieces.BOLT_SPEED)
        return Layout(tuple(kinds), tuple(entities), "position", grid=grid, invariants=invariants)

    def read(self, env: Any) -> Entities:
        return entities_of(env.board)

    def read_tiles(self, env: Any) -> np.ndarray:
        return env.board.tiles

    def reset_options(self, env: Any, entities: Entities, tiles: np.ndarray) -> dict[str, Board] | None:
        def whole(name: str) -> dict[str, Any]:
            numbers = {key: np.rint(value).astype(int).tolist() for key, value in entities[name].items()}
            return {key: tuple(value) if isinstance(value, list) else value for key, value in numbers.items()}

        if not env.roster.keys() <= entities.keys():
            return None
        board = Board(
            tiles,
            {name: Fighter(kind, **whole(name)) for name, kind in env.roster.items()},
            {name: Bolt(**whole(bolt_name(name))) for name in env.roster if bolt_name(name) in entities},
            [Potion(**whole(name)) for name in map(str, entities) if name.startswith("potion")],
        )
        return {"snapshot": board} if pieces.is_possible(board) else None

    def camera(self, env: Any) -> Camera:
        return frames.CAMERA

    def draw(self, env: Any, before: Entities, after: Entities, tiles: np.ndarray, viewer: str) -> np.ndarray:
        return frames.draw(before, after, tiles, viewer)

    def goal(self, env: Any, agent: str) -> str:
        foes = "monsters" if env.roster[agent] == "hero" else "heroes"
        return f"Hit the {foes}, dodge their blows, and stay near an ally. If you fall, you rise again at home."

    def controls(self, env: Any, agent: str) -> list[Control]:
        breed, ways = BREEDS[env.roster[agent]], list(enumerate(("Up", "Right", "Down", "Left")))
        moves = [Control(f"Move {way.lower()}", (f"Arrow{way}",), pieces.MOVE + index) for index, way in ways]
        shots = [Control(f"Shoot {way.lower()}", (f"Key{'WDSA'[index]}",), pieces.SHOOT + index) for index, way in ways]
        swing = [Control("Swing", ("Space",), pieces.SWING)]
        return [
            Control("Wait", (), pieces.WAIT),
            *moves,
            *(swing if breed.swing else ()),
            *(shots if breed.bolt else ()),
        ]


def bolt_name(owner: str) -> str:
    return f"bolt_of_{owner}"


def entities_of(board: Board) -> dict[Any, dict[str, Any]]:
    return (
        {name: vars(fighter) for name, fighter in board.fighters.items()}
        | {bolt_name(owner): vars(bolt) for owner, bolt in board.bolts.items()}
        | {f"potion_{index}": vars(potion) for index, potion in enumerate(board.potions)}
    )


def _view(side: str) -> tuple[Nearest | Surroundings | Own, ...]:
    listed = (
        Nearest(listing.kinds, listing.rows, sight.RADIUS, ("health", "cooldown"))
        for listing in sight.LISTINGS[side].values()
    )
    return (*listed, Surroundings(sight.GROUND_RADIUS), *map(Own, ("position", "health", "cooldown", "forced")))
