"""During long work the terminal shows progress, and library noise goes to a log file."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from infra.descriptors import flush_native
from infra.watchdog import speaking_to
from prowl.cli import output
from prowl.progress import ProgressLines, telling


class Terminal:
    def __init__(self, console: Console) -> None:
        self._console, self._task = console, ""
        self._lines = ProgressLines(self.tell, every_s=15)
        self._started = time.monotonic()
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        self.bars = Bars(
            *columns,
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._bar = self.bars.add_task("Starting", total=None)

    def tell(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self._console.print(f"[{minutes:02}:{seconds:02}] {message}")

    def progress(self, task: str, done: int, total: int) -> None:
        if not self._console.is_terminal:
            return self._lines(task, done, total)
        if task != self._task:
            self._task = task
            self.bars.reset(self._bar, description=task, total=total)
        self.bars.update(self._bar, completed=min(done, total))


@contextmanager
def interruptible(advice: str) -> Iterator[None]:
    """SIGTERM is taken as Ctrl-C, and either exits with 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(f"Interrupted. {advice}", err=True)
        raise typer.Exit(130) from None


@contextmanager
def quiet(log: Path, make: Callable[[Console], Terminal] = Terminal) -> Iterator[Terminal]:
    """Redirects the file descriptors, to catch native code and child processes too."""
    log.parent.mkdir(parents=True, exist_ok=True)
    saved = os.dup(1), os.dup(2)
    with log.open("a") as file, open(saved[1], "w", closefd=False, errors="replace") as screen:
        _redirect(file.fileno(), file.fileno())
        terminal = make(output.console(file=screen, force_jupyter=False))
        try:
            with terminal.bars, speaking_to(saved[1]), telling(terminal.tell):
                yield terminal
        except Exception:
            with suppress(OSError):
                traceback.print_exc()
            raise
        finally:
            screen.flush()
            _redirect(*saved)
    for descriptor in saved:
        os.close(descriptor)


@contextmanager
def writing_to(stdout: int, stderr: int) -> Iterator[None]:
    """Inside the block, the process's output goes to these file descriptors."""
    saved = os.dup(1), os.dup(2)
    _redirect(stdout, stderr)
    try:
        yield
    finally:
        _redirect(*saved)
        for descriptor in saved:
            os.close(descriptor)


def _redirect(stdout: int, stderr: int) -> None:
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # the log's disk is full, and what it refused mustn't come out on the screen
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)
            stream.flush()
    flush_native()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
