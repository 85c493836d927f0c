"""Ends what its parent started, however that parent goes: `python reaper.py PID...` or `--in FOLDER`."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil


def descendants() -> set[int]:
    return {child.pid for child in psutil.Process().children(recursive=True)}


@contextlib.contextmanager
def reaping(pids: Iterable[int]) -> Iterator[None]:
    command = [sys.executable, "-I", __file__, *map(str, pids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Makes a temporary folder. At the end it is removed, and every process that still works in it is killed.

    Unlike a list of ids, this covers those that start just before a kill.
    """
    with tempfile.TemporaryDirectory(prefix="prowl-", dir=parent) as folder:
        command = [sys.executable, "-I", __file__, "--in", os.path.realpath(folder), str(os.getpid())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
            yield Path(folder)


def _reap_in(folder: str, owner: int) -> None:
    sys.stdin.read()
    for _ in range(2):  # the first may have been starting others
        for process in psutil.process_iter(["cwd"]):
            if process.info["cwd"] == folder and process.pid != owner:
                with contextlib.suppress(psutil.Error):
                    process.kill()
    shutil.rmtree(folder, ignore_errors=True)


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
    if sys.argv[1:2] == ["--in"]:
        _reap_in(sys.argv[2], int(sys.argv[3]))
    else:
        _reap(map(int, sys.argv[1:]))
