"""Long work reports its progress to a callback, and its messages through `logging`."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

Tell = Callable[[str], None]


class Progress(Protocol):
    def __call__(self, task: str, done: int, total: int) -> None: ...


class _Listeners(logging.Handler):
    """Gives each message to the listener that was added last."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.listeners: list[Tell] = []

    def emit(self, record: logging.LogRecord) -> None:
        for tell in self.listeners[-1:]:
            tell(record.getMessage())


_HANDLER = _Listeners()


@contextmanager
def telling(tell: Tell | None) -> Iterator[None]:
    """Calls `tell` with each message that Prowl logs inside the block. With None, it does nothing."""
    if tell is None:
        yield
        return
    levels = {logger: logger.level for logger in map(logging.getLogger, ("prowl", "infra"))}
    _HANDLER.listeners.append(tell)
    for logger in levels:
        logger.addHandler(_HANDLER)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        _HANDLER.listeners.remove(tell)
        for logger, level in () if _HANDLER.listeners else levels.items():
            logger.removeHandler(_HANDLER)
            logger.setLevel(level)


def to_stderr(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one write, so that threads don't mix their lines


class ProgressLines:
    """Writes progress for a log: a line when a task starts, and then at most one every `every_s` seconds."""

    def __init__(self, write: Callable[[str], object], every_s: float = 10) -> None:
        self._write, self._every_s = write, every_s
        self._task, self._written = "", 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        if task != self._task or time.monotonic() - self._written >= self._every_s:
            self._write(f"{task}: {min(done, total):,} of {total:,}")
            self._task, self._written = task, time.monotonic()


def after_a_while(seconds: float = 3) -> Progress:
    """Returns progress that stays quiet at first, for a command that is usually over at once."""
    lines, start = ProgressLines(to_stderr, every_s=5), time.monotonic() + seconds
    return lambda task, done, total: lines(task, done, total) if time.monotonic() > start else None
