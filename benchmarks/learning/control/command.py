"""The command runs each task, method and seed once, and keeps its curve."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common.experiments import experiment
from benchmarks.common.reports import PlotOption, emit_figures, save_plot
from benchmarks.learning import plots
from benchmarks.learning.control import baselines, curves, own_runs
from benchmarks.learning.control.tasks import PROWL, planned
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption


def command(
    overrides: Overrides = None,
    task: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A task to run. Unset, all run.")] = None,
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="prowl, sac or ppo. Unset, all.")] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="A seed to run. Unset, each task's own.")] = None,
    results: Annotated[
        Path | None, typer.Option(metavar="FOLDER", file_okay=False, help="Also write a CSV file for each task.")
    ] = None,
    plot: PlotOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Return against real steps and CPU time on public simulators, beside Stable-Baselines3. It resumes."""
    runs, overrides = planned(task or [], method or [], seed or []), overrides or []
    points = []
    with experiment(workspace, "control", overrides) as (folder, opener):
        for chosen, name, number in runs:
            path = folder / f"{chosen.name}-{name}-{number}"
            if not (finished := path / "curve.csv").exists():
                with opener(path, [*chosen.settings(number), *overrides]) as runtime:
                    if name == PROWL:
                        curves.write(finished, own_runs.curve(runtime, chosen, number))
                    else:
                        curves.write(finished, baselines.curve(runtime, chosen, name, number))
            points += curves.read(finished)
    if results:
        for name in {point.task for point in points}:
            curves.write(results / f"{name}.csv", [point for point in points if point.task == name])
    report = {"points": [asdict(point) for point in points]}
    emit_figures("control", curves.figures(points), as_json, **report)
    if plot:
        save_plot(plot, lambda figure: plots.control(figure, report))
