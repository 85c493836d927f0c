"""In this benchmark Dagster starts cycles by itself, with nobody watching."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Annotated

import psutil
import typer

from benchmarks.common.machine import megabytes
from benchmarks.common.workspaces import in_scratch_folder
from benchmarks.faults import audit
from benchmarks.rigs import dagster_ui
from benchmarks.rigs.commands import Command, Orphans, wait_for
from infra.errors import ServiceError
from infra.locks import is_held
from infra.registry.tables import Document
from prowl import paths
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.progress import to_stderr
from prowl.workspace import cycles, open_workspace

_PER_CYCLE = 1000
_STALL_S = 900


def command(
    overrides: Overrides = None,
    cycles: Annotated[int, typer.Option(min=2, max=10_000, help="Smoke cycles to wait for.")] = 30,
    sensor: Annotated[
        bool, typer.Option(help="Start them back to back, and not on a schedule of every minute.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Leave `prowl up` to run cycles, and watch its memory and processes."""
    troubles = ["failed_runs", "problems", "stray_processes"]
    in_scratch_folder(
        "soak", lambda folder: measure(folder, cycles, sensor, overrides or [], to_stderr), troubles, as_json
    )


def measure(folder: Path, count: int, sensor: bool, overrides: Sequence[str], tell: Callable[[str], None]) -> Document:
    """The budget ends with the last cycle. Memory is that of `prowl up` and all that it starts."""
    path, points, strays = folder / "workspace", list[Document](), list[str]()
    settings = ["world.name=mpe2.simple_tag_v4", f"cycles={count}", f"budget.real_steps={count * _PER_CYCLE}"]
    settings += [f"budget.captures_share={max(0.05, 1 / (3 * count))}", "automation.cron=* * * * *"]
    settings += [f"automation.patience={count}", "finetune.megabytes=1", *overrides]
    Command(path, ["init", "--preset", "smoke", *settings], folder / "init.txt").require_success()
    started = time.monotonic()
    with Orphans() as orphans, orphans.counted(strays), dagster_ui.served(path, folder / "up.txt") as ui:
        server = psutil.Process(ui.command.pid)
        ui.switch_on("sensor", "back_to_back") if sensor else ui.switch_on("schedule", "on_schedule")
        for cycle in range(1, count + 1):
            points.append(point := {"cycle": cycle, **_watch(path, server, orphans, cycle)})
            tell(f"Cycle {cycle} of {count}: at most {point['megabytes']:,.0f} MB, {point['processes']} processes.")
        wait_for(lambda: "STARTED" not in ui.statuses(), 120, "the last run to end")
        statuses = ui.statuses()
    early, late = points[1:6], points[-5:]  # the first also trains the base

    def ratio(key: str) -> float:
        return median(point[key] for point in late) / median(point[key] for point in early)

    figures = {
        "cycles": len(points),
        "failed_runs": sum(state != "SUCCESS" for state in statuses),
        "problems": len([*audit.flaws(path), *audit.leftovers(path)]),
        "stray_processes": len(strays)
        + max(0, min(point["processes"] for point in late) - min(point["processes"] for point in early)),
        "memory_ratio": ratio("megabytes"),
        "servers_memory_ratio": ratio("least_megabytes"),
        "peak_megabytes": max(point["megabytes"] for point in points),
        "seconds": time.monotonic() - started,
    }
    return {"figures": figures, "cycles": points, "strays": strays}


def _watch(path: Path, server: psutil.Process, orphans: Orphans, cycle: int) -> Document:
    """Watches from the end of the last run to the end of this one, so the least memory is that of the servers alone."""
    sizes, counts, deadline = list[float](), list[int](), time.monotonic() + _STALL_S
    with open_workspace(path) as workspace:
        while not sizes or cycles.completed(workspace) < cycle or is_held(paths.lock_path(path)):
            if time.monotonic() > deadline:
                raise ServiceError(f"Cycle {cycle} didn't end in {_STALL_S} s. See {paths.log_path(path, 'dagster')}.")
            with suppress(psutil.Error):
                sizes.append(megabytes(server))
            counts.append(len(orphans.living()))
            time.sleep(2)
    return {"megabytes": max(sizes), "least_megabytes": min(sizes), "processes": min(counts)}
