"""How long work tells whoever is watching how far it has come."""

import sys
import time
from collections.abc import Callable
from typing import Protocol


class Progress(Protocol):
    def __call__(self, task: str, done: int, total: int) -> None: ...


def to_stderr(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one write, so that threads don't mix their lines


class ProgressLines:
    """Progress for a log: a line when a task starts, and then at most one every `every_s` seconds."""

    def __init__(self, write: Callable[[str], object], every_s: float = 10) -> None:
        self._write, self._every_s = write, every_s
        self._task, self._written = "", 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        if task != self._task or time.monotonic() - self._written >= self._every_s:
            self._write(f"{task}: {min(done, total):,} of {total:,}")
            self._task, self._written = task, time.monotonic()


def after_a_while(seconds: float = 3) -> Progress:
    """Lines on stderr, for a command that is usually over at once."""
    lines, start = ProgressLines(to_stderr, every_s=5), time.monotonic() + seconds
    return lambda task, done, total: lines(task, done, total) if time.monotonic() > start else None
