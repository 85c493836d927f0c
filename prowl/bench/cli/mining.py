"""`prowl bench mining`"""

from typing import Annotated

import typer

from prowl.bench.cli.common import emit_figures
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption


def mining(
    overrides: Overrides = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="highway, pit or pendulum. Unset, all.")
    ] = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 101 to 105.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Real agents after mining, against the same learner on their own play. It resumes."""
    from prowl.bench.arms import DEFAULT_SEEDS
    from prowl.bench.cli.experiments import experiment
    from prowl.bench.mining.figures import figures
    from prowl.bench.mining.tasks import chosen

    tasks, seeds = chosen(task or [], overrides or []), sorted(set(seed or DEFAULT_SEEDS))
    with experiment(workspace, "mining", ["store.url=folder", *(overrides or [])]) as (folder, opener):
        from prowl.bench.mining.runs import measure

        runs = {one.name: [measure(folder, opener, one, number, overrides or []) for number in seeds] for one in tasks}
    found = {f"{world}/{name}": value for world, own in runs.items() for name, value in figures(own).items()}
    emit_figures("mining", found, as_json, seeds=seeds, runs=runs)
