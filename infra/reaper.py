"""Ends the given processes when its parent goes, however it goes: `python reaper.py PID...`."""

import contextlib
import subprocess
import sys
from collections.abc import Iterable, Iterator

import psutil


def descendants() -> set[int]:
    return {each.pid for each in psutil.Process().children(recursive=True)}


@contextlib.contextmanager
def reaping(pids: Iterable[int]) -> Iterator[None]:
    command = [sys.executable, "-I", __file__, *map(str, pids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _reap(pids: Iterable[int]) -> None:
    processes = []  # psutil remembers when each began, so a reused id is left alone
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(pid))
    sys.stdin.read()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _reap(map(int, sys.argv[1:]))
