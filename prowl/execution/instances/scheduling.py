"""Games are shared out among instances of the reference, with the same result however many there are."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from typing import Protocol

from prowl.workspace.ledger import Meter
from prowl.worlds.recording import Game, record
from prowl.worlds.reference import Reference
from world_model.episode import Episode


class Instances(Protocol):
    """These are running copies of the reference, which play games."""

    window: int  # games that may be begun and not yet handed on

    def start(self) -> None:
        """Returns when all are ready. Playing doesn't need this."""

    def submit(self, game: Game, limit: int, meter: Meter, stop: threading.Event) -> "Future[Episode | None]":
        """Starts a game. Its result is None if the budget ran out before its first step."""


class InProcess:
    """This is a single instance, in this process."""

    window = 1

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def start(self) -> None:
        pass

    def submit(self, game: Game, limit: int, meter: Meter, stop: threading.Event) -> "Future[Episode | None]":
        future: Future[Episode | None] = Future()
        future.set_result(record(self._reference, game.player, game.seed, limit, meter.count, game.options))
        return future


def play(
    instances: Instances, games: Iterable[Game], meter: Meter, allowance: float
) -> Generator[tuple[Game, Episode], None, None]:
    """Plays the games in order, until they or the steps run out. Close it, or games that are under way go on.

    The last game is cut to the steps that are left. So one begins beside others only if it would be played whole
    however long they turn out to be.
    """
    left, supply, stop = min(allowance, meter.available), iter(games), threading.Event()
    begun: deque[tuple[Game, int, Future[Episode | None]]] = deque()
    game = None
    try:
        while True:
            sure = left - sum(limit for _, limit, _ in begun)
            has_room = sure > 0 and len(begun) < instances.window and not (begun and begun[0][2].done())
            game = game or (next(supply, None) if has_room else None)
            if has_room and game and sure >= max(game.needs, game.limit if begun else 0):
                limit = int(min(game.limit, sure))
                begun.append((game, limit, instances.submit(game, limit, meter, stop)))
                game = None
                continue
            if not begun or (episode := begun[0][2].result()) is None:
                return
            left -= len(episode)
            yield begun.popleft()[0], episode
    finally:
        stop.set()
        wait([future for _, _, future in begun])
