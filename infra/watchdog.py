"""Ends calls that never return. The watcher is a process, as a stuck native call can stop every thread.

It imports only the standard library.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNAL = signal.SIGUSR2
_TICK_S, _GRACE_S = 0.25, 5.0
_screens = [2]


class Hung(BaseException):
    """A call ran out of time. This is no `Exception`, so that the stuck code doesn't catch it."""


class Watchdog:
    """A watchdog watches only the main thread, since only that takes signals."""

    def __init__(self, counter: mmap.mmap | None = None) -> None:
        self._counter, self._calls, self.depth = counter, 0, 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises `Hung` inside, if the time runs out. If that doesn't end the call, the process is killed."""
        if self._counter is None or self._counter.closed or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._calls += 1
        self.depth += 1
        self._counter[:] = self._calls.to_bytes(8)
        try:
            yield
        finally:
            self.depth -= 1
            if not self.depth:
                self._counter[:] = bytes(8)


@contextmanager
def watchdog(limit_s: float, last_words: str, on_crash: str = "") -> Iterator[Watchdog]:
    """With a limit of 0 it watches nothing. `last_words` are printed if the process has to be killed.

    `on_crash` is printed if the process ends in any other way inside a watched call.
    """
    if not limit_s or threading.current_thread() is not threading.main_thread():
        yield Watchdog()
        return
    with open(os.memfd_create("watchdog"), "r+b") if sys.platform == "linux" else tempfile.TemporaryFile() as file:
        file.truncate(8)
        with mmap.mmap(file.fileno(), 8) as counter:
            dog = Watchdog(counter)

            def interrupt(number: int, frame: object) -> None:
                if dog.depth:
                    raise Hung
                if callable(before):
                    before(number, None)

            before = signal.signal(_SIGNAL, interrupt)
            command = [sys.executable, "-I", "-S", __file__, str(os.getpid()), str(limit_s), last_words, on_crash]
            with subprocess.Popen(command, stdin=file, stdout=_screens[-1], start_new_session=True) as watcher:
                try:
                    yield dog
                finally:
                    watcher.kill()
                    signal.signal(_SIGNAL, before or signal.SIG_DFL)


@contextmanager
def speaking_to(descriptor: int) -> Iterator[None]:
    """Sends the message about a killed process to this file descriptor, in place of stderr."""
    _screens.append(descriptor)
    try:
        yield
    finally:
        _screens.pop()


def _watch(parent: int, limit_s: float, last_words: str, on_crash: str) -> None:
    """Counts ticks and not time, so a machine that was asleep isn't taken for a hang."""
    counter, seen, waited, warned = mmap.mmap(0, 8), b"", 0.0, False
    while os.getppid() == parent:
        if (call := counter[:]) != seen or not any(call):
            seen, waited, warned = call, 0.0, False
        elif waited >= limit_s + _GRACE_S:
            print(last_words, flush=True)
            return os.kill(parent, signal.SIGKILL)
        elif waited >= limit_s and not warned:
            warned = True
            os.kill(parent, _SIGNAL)
        time.sleep(_TICK_S)
        waited += _TICK_S
    if on_crash and any(counter[:]):
        print(on_crash, flush=True)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3], sys.argv[4])
