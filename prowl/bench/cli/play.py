"""These are `prowl bench render` and `prowl bench serve`."""

from typing import Annotated

import typer

from prowl import paths
from prowl.bench.cli.common import PlotOption, emit_figures, trained
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.cli.playing import train_missing
from prowl.web.play.options import MAX_RATE, MAX_SEATS


def render(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes, each from a new seed.")] = 12,
    long_frames: Annotated[int, typer.Option(min=2, help="Frames in a row on its own history.")] = 1000,
    variants: Annotated[
        bool, typer.Option(help="Also train without history dropout, and without entity weight.")
    ] = True,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """The renderer's frames against the reference's: sharpness, drift, and agreement between views."""
    with trained(workspace, preset, overrides, needs_renderer=True) as runtime:
        from prowl.bench.render import measure

        figures, frames = measure(runtime, episodes, long_frames, variants)
    emit_figures("render", figures, as_json)
    if plot:
        from prowl.bench import plots

        plots.save({"name": "render", "frames": frames}, plot)


def serve(
    overrides: Overrides = None,
    preset: PresetOption = None,
    clients: Annotated[int, typer.Option(min=1, max=MAX_SEATS, help="Seats that simulated people take.")] = 4,
    seconds: Annotated[float, typer.Option(min=1, max=86_400, help="How long they play.")] = 300,
    rate: Annotated[float, typer.Option(min=1, max=MAX_RATE, help="Ticks a second to ask for.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Live play's tick rate, delay, memory and cost."""
    from prowl.progress import ProgressLines, to_stderr

    path = paths.workspace_path(workspace)
    train_missing(path, preset, overrides, renderer=True)
    from prowl.bench.serve import measure

    figures = measure(path, clients, seconds, rate, ProgressLines(to_stderr, 30))
    emit_figures("serve", figures, as_json)
