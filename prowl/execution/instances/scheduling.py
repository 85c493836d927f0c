"""Games are shared out among instances of the reference, with the same result however many there are."""

import random
import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Protocol

from prowl.errors import ReferenceFault
from prowl.workspace.ledger import Meter
from prowl.worlds.failures import FailedEpisode, FailureLog
from prowl.worlds.playing.recording import Attempt, Game
from prowl.worlds.reference.reference import Reference
from world_model.data.episode import Episode

Played = Episode | FailedEpisode | None


class Instances(Protocol):
    """These are running copies of the reference, which play games.

    They may have a `FailureLog` as `failures`. Without one, the simulator's first failure is raised.
    """

    window: int  # games that may be begun and not yet handed on

    def start(self) -> None:
        """Returns when all are ready. Playing doesn't need this."""

    def submit(self, game: Game, limit: int, meter: Meter, stop: threading.Event) -> "Future[Played]":
        """Starts a game. Its result is None if the budget ran out before its first step."""


class InProcess:
    """This is a single instance, in this process."""

    window = 1

    def __init__(self, reference: Reference, failures: FailureLog | None = None) -> None:
        self._reference, self.failures = reference, failures or FailureLog()

    def start(self) -> None:
        pass

    def submit(self, game: Game, limit: int, meter: Meter, stop: threading.Event) -> "Future[Played]":
        future: Future[Played] = Future()
        attempt = Attempt(self._reference, game, limit)
        while not attempt.over:
            attempt.step(meter.count)
        future.set_result(attempt.outcome())
        return future


def play(
    instances: Instances, games: Iterable[Game], meter: Meter, allowance: float
) -> Generator[tuple[Game, Episode], None, None]:
    """Plays the games in order, until they or the steps run out. Close it, or games that are under way go on.

    The last game is cut to the steps that are left. So one begins beside others only if it would be played whole
    however long they turn out to be.

    A game in which the simulator fails gives its sound steps. If there are none, it is played from another seed.
    """
    left, unspent, supply, stop = allowance, meter.available, iter(games), threading.Event()
    begun: deque[tuple[Game, int, Future[Played]]] = deque()
    game, failures = None, getattr(instances, "failures", None) or FailureLog()
    try:
        while True:
            sure = min(left, unspent) - sum(limit for _, limit, _ in begun)
            has_room = sure > 0 and len(begun) < instances.window and not (begun and begun[0][2].done())
            game = game or (next(supply, None) if has_room else None)
            if has_room and game and sure >= max(game.needs, game.limit if begun else 0):
                limit = int(min(game.limit, sure))
                begun.append((game, limit, instances.submit(game, limit, meter, stop)))
                game = None
                continue
            if not begun or (outcome := begun[0][2].result()) is None:
                return
            played, limit, _ = begun.popleft()
            if isinstance(outcome, FailedEpisode) and not played.forgiving:
                raise ReferenceFault(outcome.error)
            failures.add(outcome)
            unspent -= outcome.step if isinstance(outcome, FailedEpisode) else len(outcome)
            if episode := outcome.sound if isinstance(outcome, FailedEpisode) else outcome:
                left -= len(episode)
                yield played, episode
            elif (limit := int(min(limit, unspent))) > 0:
                other = replace(played, seed=random.Random(played.seed).getrandbits(30), options=None)
                begun.appendleft((other, limit, instances.submit(other, limit, meter, stop)))
    finally:
        stop.set()
        wait([future for _, _, future in begun])
