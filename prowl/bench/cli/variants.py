"""`prowl bench variants`"""

from statistics import fmean
from typing import Annotated

import typer

from prowl.bench.cli.common import emit_figures
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.errors import ProwlError


def variants(
    overrides: Overrides = None,
    real_steps: Annotated[int, typer.Option(min=1500, help="Real steps in all, for each side.")] = 15_000,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for each team at each gravity.")] = 20,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 0.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """One model of three gravities, tested between them and against a workspace for each. It resumes."""
    for key in (override.partition("=")[0].strip() for override in overrides or []):
        if key.startswith("world") or key in ("seed", "budget.real_steps"):
            raise ProwlError(f"This benchmark sets {key} itself. It has the options --seed and --real-steps.")
    from prowl.bench.cli.experiments import experiment

    seeds = sorted(set(seed or [0]))
    with experiment(workspace, "variants", ["store.url=folder", *(overrides or [])]) as (folder, opener):
        from prowl.bench.variants import measure

        runs = [measure(folder / str(real_steps), opener, number, real_steps, episodes) for number in seeds]
    figures = {name: fmean(run[name] for run in runs) for name in runs[0]}
    emit_figures("variants", figures, as_json, seeds=seeds, runs=runs)
