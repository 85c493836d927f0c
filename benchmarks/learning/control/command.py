"""The command runs each task, method and seed once, and keeps its curve."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common.experiments import experiment
from benchmarks.common.reports import PlotOption, emit_figures, save_plot
from benchmarks.learning import plots
from benchmarks.learning.control import baselines, curves, own_runs, strangers
from benchmarks.learning.control.figures import figures
from benchmarks.learning.control.tasks import METHODS, planned
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption


def command(
    overrides: Overrides = None,
    task: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A task to run. Unset, all run.")] = None,
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="prowl, own_play, sac or ppo.")] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="A seed to run. Unset, each task's own.")] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Keep a CSV file for each task here, and skip the runs that it has."
        ),
    ] = None,
    plot: PlotOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Return against real steps and CPU time on public simulators, beside Stable-Baselines3. It resumes."""
    runs, overrides = planned(task or [], method or [], seed or []), overrides or []
    points, folders = [], {}
    with experiment(workspace, "control", overrides) as (folder, opener):
        for chosen, name, number in runs:
            folders[chosen.name, name, number] = path = folder / f"{chosen.name}-{name}-{number}"
            file = results / f"{chosen.name}.csv" if results else path / "curve.csv"
            if not (own := [one for one in curves.read(file) if (one.method, one.seed) == (name, number)]):
                with opener(path, [*chosen.settings(name, number), *overrides]) as runtime:
                    own = (own_runs if name in METHODS else baselines).curve(runtime, chosen, name, number)
                curves.write(file, sorted([*curves.read(file), *own], key=lambda one: (one.method, one.seed)))
            points += own
    report = {"points": [asdict(point) for point in points]}
    emit_figures("control", figures(points) | strangers.miss_reductions(folders), as_json, **report)
    if plot:
        save_plot(plot, lambda figure: plots.control(figure, report))
