"""A benchmark runs in its user's workspace, or in a scratch one."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from benchmarks.common.reports import emit_figures
from prowl import paths
from prowl.cli import launch
from prowl.cli.terminal import interruptible
from prowl.errors import ProwlError
from prowl.operations import running
from prowl.progress import to_stderr
from prowl.stages import base
from prowl.worlds.playing.drawn_frames import require_camera


@contextmanager
def scratch(preset: str | None, overrides: list[str]) -> Iterator[tuple[Any, Any]]:
    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        chosen = launch.choices(Path(folder), preset, None, overrides)
        with launch.watched_runtime(Path(folder), chosen) as watched:
            yield watched


@contextmanager
def trained(
    workspace: Path | None,
    preset: str | None,
    overrides: list[str] | None,
    needs_arena: bool = False,
    check: Callable[[Any], None] | None = None,
    needs_renderer: bool = False,
) -> Iterator[Any]:
    path = paths.workspace_path(workspace)
    chosen = launch.choices(path, preset, None, overrides)
    if needs_arena and (name := chosen.resolve().world.name) != "arena":
        raise ProwlError(f"This benchmark is for the arena, and this workspace's world is {name}.")
    with launch.watched_runtime(path, chosen) as (runtime, terminal):
        if check:
            check(runtime.reference.spec)
            base.captures(runtime, 0)  # undeclared teams are known only from these
            check(runtime.spec)
        if needs_renderer and not runtime.config.renderer.enabled:
            require_camera(runtime.reference)
        launch.run_cycles(runtime, terminal)
        if needs_renderer:
            running.ensure_renderer(runtime)
        yield runtime


def in_scratch_folder(name: str, measure: Callable[[Path], dict[str, Any]], troubles: list[str], as_json: bool) -> None:
    """If any of the figures named in `troubles` isn't 0, it exits with 1 and keeps its folder."""
    folder = Path(tempfile.mkdtemp(prefix=f"prowl-{name}-"))
    to_stderr(f"Working in {folder}, which stays if something goes wrong.")
    with interruptible(f"Remove {folder}."):
        report = measure(folder)
    emit_figures(name, figures := report.pop("figures"), as_json, **report)
    if any(figures[trouble] for trouble in troubles):
        raise typer.Exit(1)
    shutil.rmtree(folder)
