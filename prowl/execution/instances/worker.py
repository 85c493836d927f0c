"""A worker is one instance of the reference, in a Ray actor. It touches neither the store nor the registry."""

import io
import pickle
import traceback
from contextlib import ExitStack
from typing import Any

from prowl.config.world import WorldConfig
from prowl.errors import EXPECTED
from prowl.execution.instances.shipping import Code
from prowl.worlds.failures import FailedEpisode
from prowl.worlds.playing.recording import Attempt, Game
from prowl.worlds.reference.reference import Reference, open_reference
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec


def packed(game: Game) -> bytes:
    """Pickles a game for a worker. A player that holds the reference gets the worker's own in its place."""
    from ray import cloudpickle

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, value: Any) -> str | None:
            return "reference" if isinstance(value, Reference) else None

    Pickler(sink := io.BytesIO()).dump(game)
    return sink.getvalue()


class Worker:
    def open(self, config: WorldConfig, code: Code, spec: WorldSpec | None = None) -> None:
        self._stack = ExitStack()
        folder = self._stack.enter_context(code.installed())
        self._reference = self._stack.enter_context(open_reference(config, folder))
        if spec:
            self._reference.adopt(spec)

    def begin(self, payload: bytes, limit: int) -> None:
        reference = self._reference

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Reference:
                return reference

        game: Game = Unpickler(io.BytesIO(payload)).load()
        self._attempt = Attempt(reference, game, limit)

    def advance(self, steps: int) -> tuple[int, Episode | FailedEpisode | Exception | None]:
        """Returns the steps that it took, and the episode if that is over. With 0 it ends the episode where it is."""
        taken = 0

        def count() -> None:
            nonlocal taken
            taken += 1

        try:
            while taken < steps and not self._attempt.over:
                self._attempt.step(count)
        except EXPECTED as error:
            traceback.print_exc()
            return taken, error
        return taken, self._attempt.outcome() if self._attempt.over or not steps else None

    def close(self) -> None:
        self._stack.close()
