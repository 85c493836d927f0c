"""This module takes a command line to a finished run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prowl import paths
from prowl.cli.summary import cycle_line
from prowl.cli.terminal import Terminal, interruptible, quiet
from prowl.config.layers import Choices
from prowl.config.reading import read_layers
from prowl.config.schema import NO_REFERENCE
from prowl.errors import ProwlError
from prowl.operations import tracking
from prowl.operations.status import status
from prowl.stages import order
from prowl.workspace import models, open_workspace, preparing

if TYPE_CHECKING:
    from prowl.stages.runtime import Runtime


def choices(path: Path, preset: str | None, file: Path | None, overrides: list[str] | None) -> Choices:
    return preparing.choose(path, preset, *read_layers(file, overrides))


@contextmanager
def watched_runtime(
    path: Path, chosen: Choices, advice: str = "A bare `prowl run` resumes."
) -> Iterator[tuple["Runtime", Terminal]]:
    """Opens a runtime with progress on the terminal."""
    with interruptible(advice), shown_runtime(path, chosen, quiet) as opened:
        yield opened


@contextmanager
def shown_runtime(
    path: Path, chosen: Choices, display: Callable[[Path], AbstractContextManager[Terminal]]
) -> Iterator[tuple["Runtime", Terminal]]:
    """Opens a runtime whose progress `display` shows. A refused first run leaves no folder behind."""
    log, is_new = paths.log_path(path, "run"), not path.exists()
    try:
        with preparing.locked(path), display(log) as terminal:
            from prowl.stages.runtime import open_runtime

            with open_runtime(path, chosen) as runtime:
                runtime.watchers.append(terminal.progress)
                terminal.tell(
                    f"World {runtime.config.world.name}, preset {chosen.preset}. Library output goes to {log}"
                )
                tracking.attach(runtime)
                yield runtime, terminal
    finally:
        if is_new and not (path / paths.MARKER).exists():
            with suppress(OSError):
                log.unlink()
                log.parent.rmdir()
                paths.lock_path(path).unlink()
                path.rmdir()


@contextmanager
def watched_tests(workspace: Path | None) -> Iterator["Runtime"]:
    """Opens a runtime for test episodes, which may be played while a cycle runs."""
    with open_workspace(workspace) as opened:
        if opened.world_name == NO_REFERENCE:
            raise ProwlError(
                "There is no reference to play in: this workspace has only recordings (world.name=captures)."
            )
        models.find(opened, "agents@champion")
        with quiet(paths.log_path(opened.path, "run")) as terminal:
            from prowl.stages.runtime import open_for_tests

            with open_for_tests(opened) as runtime:
                runtime.watchers.append(terminal.progress)
                yield runtime


def run_cycles(runtime: "Runtime", terminal: Terminal) -> None:
    from prowl.operations import running

    running.run_cycles(
        runtime, after_cycle=lambda cycle: terminal.tell(cycle_line(status(runtime.workspace)["cycles"][cycle - 1]))
    )


def run(path: Path, chosen: Choices, until: str | None = None) -> dict[str, Any]:
    if until and until not in order.STAGES:
        raise ProwlError(f"There is no stage {until!r}. Stages: {', '.join(order.STAGES)}.")
    with watched_runtime(path, chosen) as (runtime, terminal):
        if until:
            from prowl.operations import running

            running.run_until(runtime, until)
        else:
            run_cycles(runtime, terminal)
        return status(runtime.workspace)
