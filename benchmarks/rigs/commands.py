"""This module runs `prowl` commands in other processes, and sees what they leave behind."""

import ctypes
import multiprocessing
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.rigs import mounts
from benchmarks.rigs.server import FOLDER_PREFIX
from infra.errors import ServiceError
from prowl import paths

T = TypeVar("T")
FILLER = "filler"
_SUBREAPER = 36  # prctl's PR_SET_CHILD_SUBREAPER
_DISK_MEGABYTES = 64
_FORKS = multiprocessing.get_context("forkserver")


def wait_for(condition: Callable[[], T | None], seconds: float, what: str) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise ServiceError(f"Waited {seconds:g} s for {what}.")
        time.sleep(0.02)
    return found


class Command:
    """A command runs the real command line, in a fork of a process that has already imported the libraries.

    With `small_disk`, the workspace is on a disk of its own for as long as it runs.
    """

    def __init__(self, workspace: Path, arguments: Sequence[str], output: Path, *, small_disk: bool = False) -> None:
        _FORKS.set_forkserver_preload(["benchmarks.rigs.preloaded"])
        self.workspace, self._output, self._log = workspace, output, paths.log_path(workspace, "run")
        self._logged = self._log.stat().st_size if self._log.exists() else 0
        output.write_bytes(b"")
        self._process = _FORKS.Process(target=_main, args=(workspace, arguments, output, dict(os.environ), small_disk))
        self._process.start()
        self.pid = int(self._process.pid or 0)
        self.seen = Path(f"/proc/{self.pid}/root{workspace}") if small_disk else workspace  # as it sees the workspace

    @property
    def running(self) -> bool:
        return self._process.is_alive()

    @property
    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def has_logged(self, text: str) -> bool:
        with suppress(OSError):
            return text.encode() in paths.log_path(self.seen, "run").read_bytes()[self._logged :]
        return False

    def descendants(self, titled: str) -> list[psutil.Process]:
        found = []
        with suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with suppress(psutil.Error):
                    found += [child] * " ".join(child.cmdline()).startswith(titled)
        return found

    def kill(self) -> None:
        self._process.kill()

    def ctrl_c(self) -> None:
        """Interrupts the whole process group, as a terminal does."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGINT)

    def wait(self, seconds: float = 600) -> int:
        self._process.join(seconds)
        if self._process.exitcode is None:
            self.kill()
            raise ServiceError(f"A command hadn't ended after {seconds:g} s. It said: {self.output[-500:]}")
        return self._process.exitcode

    def require_success(self, seconds: float = 600) -> None:
        if code := self.wait(seconds):
            raise ServiceError(f"A command exited with {code}. It said: {self.output[-500:]}")


def _main(
    workspace: Path, arguments: Sequence[str], output: Path, settings: Mapping[str, str], small_disk: bool
) -> None:
    from prowl.cli.entry import main

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(settings)
    os.chdir(workspace.parent)
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if small_disk:
        held = workspace.rename(workspace.with_name("held"))
        workspace.mkdir()
        mounts.cover(workspace, _DISK_MEGABYTES)
        shutil.copytree(held, workspace, dirs_exist_ok=True)
        shutil.rmtree(held)
    sys.argv = ["prowl", *arguments, "--workspace", str(workspace)]
    try:
        main()
    finally:
        if small_disk:
            shutil.copytree(workspace, held, ignore=shutil.ignore_patterns(FILLER))


def after_small_disk(workspace: Path) -> None:
    """Puts what was on that disk in its place."""
    workspace.with_name("held").replace(workspace)


class Orphans:
    """While this is open, whatever a command leaves running becomes a child of this process."""

    def __enter__(self) -> "Orphans":
        ctypes.CDLL(None).prctl(_SUBREAPER, 1, 0, 0, 0)
        return self

    def __exit__(self, *error: object) -> None:
        ctypes.CDLL(None).prctl(_SUBREAPER, 0, 0, 0, 0)

    def living(self) -> list[psutil.Process]:
        """Returns all descendants, after collecting those that ended as orphans, as init would have done."""
        found = []
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, ChildProcessError):
                if child.status() == psutil.STATUS_ZOMBIE and child.ppid() == os.getpid():
                    os.waitpid(child.pid, os.WNOHANG)
                else:
                    found.append(child)
        return found

    @contextmanager
    def counted(self, found: list[str], seconds: float = 30) -> Iterator[None]:
        """Adds to `found` those begun inside that are still there `seconds` after it, and kills them."""
        earlier = set(psutil.Process().children(recursive=True))

        def strays() -> list[psutil.Process]:
            left = []
            for process in set(self.living()) - earlier:
                with suppress(psutil.Error):
                    if process.status() != psutil.STATUS_ZOMBIE and not _is_ours(process):
                        left.append(process)
            return left

        try:
            yield
        finally:
            with suppress(ServiceError):
                wait_for(lambda: not strays(), seconds, "processes to end")
            for stray in strays():
                with suppress(psutil.Error):
                    found.append(" ".join(stray.cmdline()).strip()[:200])
                    stray.kill()


def _is_ours(process: psutil.Process) -> bool:
    """Says whether this is a trial's own server, which was started again, or a helper of `multiprocessing`."""
    if process.ppid() == os.getpid() and "from multiprocessing." in " ".join(process.cmdline()):
        return True
    return f"/{FOLDER_PREFIX}" in process.cwd()


@contextmanager
def environment(*settings: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    for setting in settings:
        os.environ.update(setting)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
