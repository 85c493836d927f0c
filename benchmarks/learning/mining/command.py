"""The command runs both arms of each task and seed."""

from typing import Annotated

import typer

from benchmarks.common.experiments import experiment
from benchmarks.common.reports import emit_figures
from benchmarks.learning.arms import DEFAULT_SEEDS
from benchmarks.learning.mining.figures import figures
from benchmarks.learning.mining.runs import measure
from benchmarks.learning.mining.tasks import chosen
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption


def command(
    overrides: Overrides = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="highway, pit or pendulum. Unset, all.")
    ] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 101 to 105.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Real agents after mining, against the same learner on their own play. It resumes."""
    tasks, seeds = chosen(task or [], overrides or []), sorted(set(seed or DEFAULT_SEEDS))
    with experiment(workspace, "mining", ["store.url=folder", *(overrides or [])]) as (folder, opener):
        runs = {one.name: [measure(folder, opener, one, number, overrides or []) for number in seeds] for one in tasks}
    found = {f"{world}/{name}": value for world, own in runs.items() for name, value in figures(own).items()}
    emit_figures("mining", found, as_json, seeds=seeds, runs=runs)
