"""The benchmark commands share these ways of opening workspaces and printing reports."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.errors import ProwlError


def _require_picture(file: Path | None) -> Path | None:
    """Checks the plot's file name before the benchmark runs, which may take hours."""
    if file and file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ProwlError(f"A plot is a .png, .svg or .pdf file, and {file} is none of those.")
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise ProwlError(f"Can't write a plot to {file}: name a file in a folder that exists.")
    return file


PlotOption = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", callback=_require_picture, help="Also draw the result.")
]


@contextmanager
def scratch(preset: str | None, overrides: list[str]) -> Iterator[tuple[Any, Any]]:
    from prowl.cli import launch

    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        chosen = launch.choices(Path(folder), preset, None, overrides)
        with launch.watched_runtime(Path(folder), chosen) as watched:
            yield watched


def or_example(
    workspace: Path | None, name: str, overrides: list[str] | None, example: list[str]
) -> tuple[Path, list[str]]:
    """Where no workspace exists and no world is named, the example is trained in a folder of its own."""
    path, given = paths.workspace_path(workspace), overrides or []
    if (path / paths.MARKER).exists() or any(setting.startswith("world.name") for setting in given):
        return path, given
    return path / "bench" / name, example + given


@contextmanager
def trained(
    workspace: Path | None,
    preset: str | None,
    overrides: list[str] | None,
    arena_for: str | None = None,
    check: Callable[[Any], None] | None = None,
    needs_renderer: bool = False,
) -> Iterator[Any]:
    from prowl.cli import launch

    path = paths.workspace_path(workspace)
    chosen = launch.choices(path, preset, None, overrides)
    if arena_for:
        launch.require_arena(chosen, arena_for)
    with launch.watched_runtime(path, chosen) as (runtime, terminal):
        if check:
            from prowl.stages import base

            check(runtime.reference.spec)
            base.captures(runtime, 0)  # undeclared teams are known only from these
            check(runtime.spec)
        if needs_renderer and not runtime.config.renderer.enabled:
            from prowl.worlds.playing.drawn_frames import require_camera

            require_camera(runtime.reference)
        launch.run_cycles(runtime, terminal)
        if needs_renderer:
            from prowl.operations import running

            running.ensure_renderer(runtime)
        yield runtime


def emit_figures(name: str, figures: dict[str, Any], as_json: bool, plot: Path | None = None, **details: Any) -> None:
    from prowl.bench.machine import describe
    from prowl.cli.output import emit, table

    def show(console: Any, report: dict[str, Any]) -> None:
        if arms := report.get("arms"):
            columns = [key.replace("_", "\n") for key in next(iter(arms.values()))]
            console.print(table(("arm", *columns), ((arm, *map(_spread, row.values())) for arm, row in arms.items())))
            console.print("Means over seeds, with 90% intervals.\n")
        console.print(table(("figure", "value"), ((key, f"{value:.5g}") for key, value in report["figures"].items())))

    report = {"name": name, "figures": figures, **details, "machine": describe()}
    emit(report, as_json, show)
    if plot:
        from prowl.bench import plots

        plots.save(report, plot)


def _spread(interval: dict[str, float]) -> str:
    return f"{interval['mean']:.4g}" + (f" ± {interval['margin']:.2g}" if interval["margin"] else "")
