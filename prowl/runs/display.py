"""`prowl.train` shows its progress as a bar on a terminal, as lines in a log, or as HTML in a notebook."""

import html
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console

from prowl.cli.terminal import Terminal, quiet, writing_to

_REDRAW_S = 0.5


class Display:
    """While it is showing, libraries' output goes to the run's log, as it does under `prowl run`."""

    def __init__(self, progress: bool) -> None:
        self._progress, self._stdout, self._stderr = progress, sys.stdout, sys.stderr

    @contextmanager
    def showing(self, log: Path) -> Iterator[Terminal]:
        """A notebook's streams aren't the process's file descriptors, so both are redirected."""
        self._stdout.flush()
        self._stderr.flush()
        with (
            open(os.dup(1), "wb") as self._screen,
            open(os.dup(2), "wb") as self._error_screen,
            redirect_stdout(sys.__stdout__),
            redirect_stderr(sys.__stderr__),
            _absl_redirected(),
            quiet(log, self._make_terminal) as self._terminal,
        ):
            yield self._terminal

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside the block, output goes where it did before the run."""
        self._terminal.bars.stop()
        try:
            with (
                writing_to(self._screen.fileno(), self._error_screen.fileno()),
                redirect_stdout(self._stdout),
                redirect_stderr(self._stderr),
            ):
                yield
        finally:
            self._terminal.bars.start()

    def _make_terminal(self, console: Console) -> Terminal:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if self._progress and not hasattr(shell, "kernel"):
            return Terminal(console)
        in_the_log = Console(file=sys.__stderr__, markup=False, force_terminal=False, force_jupyter=False)
        return _Notebook(in_the_log) if self._progress else Terminal(in_the_log)


@contextmanager
def _absl_redirected() -> Iterator[None]:
    """When a library configures logging, absl closes its own stream unless that is `sys.stderr` at the time.

    It would close a notebook's. TensorBoard and dm_control both import absl.
    """
    if "absl.logging" not in sys.modules:
        yield
        return
    handler = sys.modules["absl.logging"].get_absl_handler().python_handler
    stream, handler.stream = handler.stream, sys.stderr
    try:
        yield
    finally:
        handler.stream = stream


class _Notebook(Terminal):
    """This redraws one output of the cell, which needs no widgets. The run's messages stand above the bar."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._display: Any = sys.modules["IPython"].display
        self._output = self._display.display(self._display.HTML("Starting"), display_id=True)
        self._messages: list[str] = []
        self._drawn = 0.0

    def tell(self, message: str) -> None:
        self._messages.append(html.escape(message))
        self._draw("")

    def progress(self, task: str, done: int, total: int) -> None:
        if done >= total:
            self._draw("")
        elif time.monotonic() - self._drawn >= _REDRAW_S:
            self._draw(f'<progress value="{done}" max="{total}"></progress> {html.escape(task)}: {done:,} of {total:,}')

    def _draw(self, bar: str) -> None:
        text = "\n".join(self._messages)
        self._output.update(self._display.HTML(f'<pre style="white-space: pre-wrap">{text}</pre>{bar}'))
        self._drawn = time.monotonic()
