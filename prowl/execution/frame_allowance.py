"""This module decides which episodes keep the simulator's frames, so that they stay within `renderer.megabytes`."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from prowl.execution.context import HasReference
from prowl.worlds.playing.recording import Game
from world_model.data.episode import Episode

_LOG = logging.getLogger(__name__)


def records_frames(runtime: HasReference) -> bool:
    """An adapter that can draw any stored state needs no recorded frames."""
    config = runtime.config
    return config.renderer.enabled and not config.offline and runtime.reference.camera is None


class FrameAllowance:
    """The base and each cycle get an equal share of the cap, and whatever earlier ones left.

    So the later and better agents are filmed too. Filming stops at the first episode that doesn't fit.
    """

    def __init__(self, runtime: HasReference, cycle: int) -> None:
        self._settings, self._room = runtime.config.renderer, 0
        if records_frames(runtime):
            self._last_share = cycle >= runtime.config.cycles
            cap = self._settings.megabytes * 2**20 * min(1, (cycle + 1) / (runtime.config.cycles + 1))
            self._room = int(cap) - sum(len(episode.frames) for episode in runtime.episodes.filmed())

    def filming(self, games: Iterable[Game]) -> Iterator[Game]:
        for game in games:
            yield replace(game, frame_side=self._settings.frame_side) if self._room > 0 else game

    def charge(self, episode: Episode) -> Episode:
        """Returns the episode as it may be stored."""
        if len(episode.frames) <= self._room or not episode.frames:
            self._room -= len(episode.frames)
            return episode
        if self._room > 0 and self._last_share:
            _LOG.info("The frames have filled renderer.megabytes=%g. No more are kept.", self._settings.megabytes)
        self._room = 0
        return replace(episode, frames=b"")
