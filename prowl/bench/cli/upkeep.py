"""These are `prowl bench faults`, `cluster`, `soak`, `workers` and `costs`. Each makes its own scratch workspaces."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prowl.bench.cli.common import emit_figures
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.errors import ProwlError
from prowl.progress import to_stderr

if TYPE_CHECKING:
    from prowl.bench.arms import Opener


def _in_scratch(name: str, measure: Callable[[Path], dict[str, Any]], troubles: list[str], as_json: bool) -> None:
    """If any of the figures named in `troubles` isn't 0, it exits with 1 and keeps its folder."""
    from prowl.cli.terminal import interruptible

    folder = Path(tempfile.mkdtemp(prefix=f"prowl-{name}-"))
    to_stderr(f"Working in {folder}, which stays if something goes wrong.")
    with interruptible(f"Remove {folder}."):
        report = measure(folder)
    emit_figures(name, figures := report.pop("figures"), as_json, **report)
    if any(figures[trouble] for trouble in troubles):
        raise typer.Exit(1)
    shutil.rmtree(folder)


@contextmanager
def _experiment(name: str, settings: list[str]) -> Iterator[tuple[Path, "Opener"]]:
    from prowl.bench.cli.experiments import experiment

    with (
        tempfile.TemporaryDirectory(prefix="prowl-bench-") as scratch,
        experiment(Path(scratch), name, settings) as opened,
    ):
        yield opened


def faults(
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Faults to inject.")] = 100,
    kind: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this kind. It may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the moments and the victims.")] = 0,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Inject faults into single stages, and check that nothing is lost."""
    from prowl.bench.faults import suite

    planned = suite.plan(count, kind or [])
    _in_scratch("faults", lambda folder: suite.measure(folder, planned, seed, to_stderr), ["lost"], as_json)


def cluster(
    overrides: Overrides = None,
    kill_in: Annotated[
        list[str] | None, typer.Option(metavar="STAGE", help="Where the node is killed. By default, in each of four.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Two cycles on a two-node Ray cluster, with PostgreSQL and MinIO. In the second the worker node is replaced."""
    from prowl.bench.cluster import STAGES, measure

    if not set(stages := kill_in or STAGES) <= set(STAGES):
        raise ProwlError(f"--kill-in takes {', '.join(STAGES)}.")
    _in_scratch("cluster", lambda folder: measure(folder, stages, overrides or [], to_stderr), ["problems"], as_json)


def soak(
    overrides: Overrides = None,
    cycles: Annotated[int, typer.Option(min=2, max=10_000, help="Smoke cycles to wait for.")] = 30,
    sensor: Annotated[
        bool, typer.Option(help="Start them back to back, and not on a schedule of every minute.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Leave `prowl up` to run cycles, and watch its memory and processes."""
    from prowl.bench.soak import measure

    troubles = ["failed_runs", "problems", "stray_processes"]
    _in_scratch("soak", lambda folder: measure(folder, cycles, sensor, overrides or [], to_stderr), troubles, as_json)


def workers(
    overrides: Overrides = None,
    count: Annotated[int, typer.Option("--workers", min=2, max=64, help="Instances to set against one.")] = 4,
    wait_ms: Annotated[float, typer.Option(min=0, max=10_000, help="How long the reference waits in a step.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Capture, replay and evaluation of a slowed tag, on several instances against one."""
    from prowl.bench import troubled
    from prowl.config.presets import PRESETS

    world = [f"world.name={troubled.NAME}", f"world.kwargs={{world: mpe2.simple_tag_v4, wait_ms: {wait_ms}}}"]
    smoke = [f"{key}={json.dumps(value)}" for key, value in PRESETS["smoke"].items()]
    settings = [*smoke, *world, "store.url=folder", "budget.per_cycle=6000", *(overrides or [])]
    with _experiment("workers", settings) as (folder, opener):
        from prowl.bench.workers import measure

        figures = measure(folder, opener, count)
    emit_figures("workers", figures, as_json)


def costs(overrides: Overrides = None, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """The arithmetic, memory traffic and storage of a step, with the networks of the gpu preset. It needs no GPU."""
    from prowl.config.presets import PRESETS

    sizes = [f"model={json.dumps(PRESETS['gpu']['model'])}", f"agents.width={PRESETS['gpu']['agents']['width']}"]
    with _experiment("costs", [*sizes, "store.url=folder", "cycles=1", *(overrides or [])]) as (folder, opener):
        from prowl.bench.costs import measure

        with opener(folder / "workspace", []) as runtime:
            figures = measure(runtime)
    emit_figures("costs", figures, as_json)
