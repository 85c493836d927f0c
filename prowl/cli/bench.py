"""`prowl bench` measures a user's own workspace."""

import os
import platform
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption, group

_LARGE_TAG = [
    "world.name=mpe2.simple_tag_v4",
    "world.kwargs={num_adversaries: 16, num_good: 4}",
    "cycles=1",
    "budget.per_cycle=3000",
]

app = group("Measure your workspace. The other benchmarks are in a checkout of Prowl: `python -m benchmarks NAME`.")


@app.command()
def speed(
    overrides: Overrides = None,
    preset: PresetOption = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long each side is timed.")] = 4,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    cpu_time: Annotated[
        bool, typer.Option("--cpu-time", help="Count CPU time: for a busy machine, and a simulator that never waits.")
    ] = False,
    native: Annotated[
        bool, typer.Option("--native", help="Also time machine code, which takes minutes to compile.")
    ] = False,
) -> None:
    """The learned world's speed, and where a cycle's time goes. With no workspace, it trains on a large tag."""
    from prowl.cli import launch, output

    path, overrides = or_example(workspace, "speed", overrides, _LARGE_TAG)
    with launch.watched_runtime(path, launch.choices(path, preset, None, overrides)) as (runtime, terminal):
        from prowl.operations.speed import measure

        launch.run_cycles(runtime, terminal)
        figures = measure(runtime, seconds, time.process_time if cpu_time else time.perf_counter, native)
    output.emit({"name": "speed", "figures": figures, "machine": describe_machine()}, as_json, show_figures)


def or_example(
    workspace: Path | None, name: str, overrides: list[str] | None, example: list[str]
) -> tuple[Path, list[str]]:
    """Where no workspace exists and no world is named, the example is trained in a folder of its own."""
    path, given = paths.workspace_path(workspace), overrides or []
    if (path / paths.MARKER).exists() or any(setting.startswith("world.name") for setting in given):
        return path, given
    return path / "bench" / name, example + given


def describe_machine() -> dict[str, Any]:
    import torch

    return {
        "cpus": os.cpu_count(),
        "architecture": platform.machine(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
    }


def show_figures(console: Any, report: dict[str, Any]) -> None:
    from prowl.cli.output import table

    console.print(table(("figure", "value"), ((key, f"{value:.5g}") for key, value in report["figures"].items())))
