"""A simulator may sometimes fail. This module records its failures, and says when there are too many."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from prowl.errors import ReferenceFault
from world_model.data.episode import Episode

FILE = "simulator-failures.jsonl"  # in the workspace
CUT = "cut by a simulator failure"  # in the infos of such an episode
IN_A_ROW = 5
_LOG = logging.getLogger(__name__)


class SimulatorFailure(ReferenceFault):
    """One call of the simulator raised, exited, hung or gave numbers that can't be used."""


@dataclass(frozen=True)
class FailedEpisode:
    """A failure ended this episode. `sound` holds the steps before it, if there were any."""

    seed: int
    step: int  # counted from 1, or 0 for the reset and for a crash, whose step isn't known
    error: str
    sound: Episode | None = None


def is_cut(episode: Episode) -> bool:
    """Says whether a failure ended the episode, in which case its length and its return say little."""
    return CUT in episode.infos


def whole_if_any(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Returns the episodes that no failure cut, or all of them if every one was cut."""
    return [episode for episode in episodes if not is_cut(episode)] or episodes


class FailureLog:
    """It counts a run's real steps and failures, writes each failure down, and stops the run if they are too many."""

    def __init__(self, share: float = 0.0, file: Path | None = None) -> None:
        self.share, self.steps, self.failures = share, 0, list[FailedEpisode]()
        self._file, self._in_a_row = file, 0

    def add(self, outcome: Episode | FailedEpisode) -> None:
        if isinstance(outcome, Episode):
            self.steps, self._in_a_row = self.steps + len(outcome), 0
            return
        failure = FailedEpisode(outcome.seed, outcome.step, outcome.error)
        self.failures.append(failure)
        self.steps, self._in_a_row = self.steps + failure.step, 1 if outcome.sound else self._in_a_row + 1
        if self._file:
            with self._file.open("a", encoding="utf-8") as file:
                print(json.dumps({key: value for key, value in asdict(failure).items() if key != "sound"}), file=file)
        where = f"step {failure.step} of seed {failure.seed}" if failure.step else f"with seed {failure.seed}"
        summary, newline, details = failure.error.partition("\n")
        said, count = f"{summary.rstrip('.')}. That was {where}.", len(self.failures)
        traceback = newline + details
        if not self.share:
            raise SimulatorFailure(said + traceback)
        if self._in_a_row >= IN_A_ROW:
            raise ReferenceFault(
                f"{said} It has failed {IN_A_ROW} times in a row, with no sound step between.{traceback}"
            )
        if count > IN_A_ROW + self.share * self.steps:
            raise ReferenceFault(
                f"{said} It has failed {count:,} times in {self.steps:,} real steps, which is more than "
                f"world.failure_share={self.share:g} allows.{traceback}"
            )
        if count <= 3 or count.bit_count() == 1:
            rest = (f" {self._file} lists all failures." if self._file else "") + traceback * (count == 1)
            _LOG.warning("%s This is failure %d. The run keeps the steps before it, and goes on.%s", said, count, rest)
