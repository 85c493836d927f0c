"""`prowl bench`"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption, group

_SPREAD = ["world.name=mpe2.simple_spread_v4", "budget.real_steps=25000"]
_LARGE_TAG = [
    "world.name=mpe2.simple_tag_v4",
    "world.kwargs={num_adversaries: 16, num_good: 4}",
    "cycles=1",
    "budget.per_cycle=3000",
]

app = group("Measure Prowl on this machine. Those that score a model first finish the workspace's run, or start one.")


@app.command()
def selfplay(
    overrides: Overrides = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long each side is timed.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Self-play's speed, against stock RLlib PPO. It uses a scratch workspace on tag."""
    # Speed depends on the model's size and not on its training, which is kept short.
    fixed = ["world.name=mpe2.simple_tag_v4", "store.url=folder", "budget.per_cycle=1000", "finetune.base_steps=200"]
    with _scratch(None, fixed + (overrides or [])) as (runtime, _):
        from prowl.bench.selfplay import measure

        figures = measure(runtime, seconds)
    _emit("selfplay", figures, as_json)


@app.command()
def learning(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=2, help="Test episodes for each figure.")] = 200,
    longer_base: Annotated[
        int, typer.Option(min=0, metavar="STEPS", help="Also score a base model trained for this many steps.")
    ] = 0,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The champions' return and error, beside random play and the base model."""
    with _trained(workspace, preset, overrides) as runtime:
        from prowl.bench.learning import measure

        figures = measure(runtime, episodes, longer_base)
    _emit("learning", figures, as_json)


@app.command()
def fidelity(
    overrides: Overrides = None,
    preset: PresetOption = None,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes, each on a new map.")] = 30,
    long_steps: Annotated[int, typer.Option(min=1, help="Steps of the one long imagined episode.")] = 10_000,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The learned arena's accuracy, stability and cost."""
    with _trained(workspace, preset, overrides, arena_for="bench fidelity") as runtime:
        from prowl.bench.fidelity import measure

        figures = measure(runtime, episodes, long_steps)
    _emit("fidelity", figures, as_json)


@app.command()
def skills(
    overrides: Overrides = None,
    preset: PresetOption = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials of each scenario.")] = 48,
    matches: Annotated[int, typer.Option(min=1, help="Matches of the last league member against the first.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The agents in fixed arena scenarios, beside random and scripted players."""
    with _trained(workspace, preset, overrides, arena_for="bench skills") as runtime:
        from prowl.bench.skills import measure

        figures = measure(runtime, trials, matches)
    _emit("skills", figures, as_json)


@app.command()
def ablation(
    overrides: Overrides = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 101 to 103.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help="Repeat it for each arm. Default: all.")] = None,
    test_steps: Annotated[int, typer.Option(min=1, help="Real steps of the strangers' play.")] = 10_000,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The method against its alternatives, on tag unless told. It resumes from the workspace's bench folder."""
    from prowl.bench.arms import ARMS, EFFORT, require_fair
    from prowl.cli.experiments import experiment

    require_fair(arm or [], overrides or [])
    with experiment(workspace, "ablation", [*EFFORT, *(overrides or [])]) as (folder, opener):
        from prowl.bench.ablation import measure

        report = measure(
            folder, opener, sorted(set(seed or (101, 102, 103))), list(dict.fromkeys(arm or ARMS)), test_steps
        )
    _emit("ablation", report.pop("figures"), as_json, **report)


@app.command()
def efficiency(
    overrides: Overrides = None,
    preset: PresetOption = None,
    baseline_steps: Annotated[int, typer.Option(min=100, help="Real steps for model-free PPO.")] = 100_000,
    tuning_steps: Annotated[int, typer.Option(min=100, help="Real steps for each of its 4 trials.")] = 20_000,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for each point.")] = 100,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Return against real steps, beside tuned model-free PPO. With no workspace, it trains on spread."""
    path, overrides = _or_example(workspace, "efficiency", overrides, _SPREAD)
    from prowl.bench.efficiency import measure, require_fit

    with _trained(path, preset, overrides, check=require_fit) as runtime:
        report = measure(runtime, baseline_steps, tuning_steps, episodes)
    _emit("efficiency", report.pop("figures"), as_json, **report)


@app.command()
def speed(
    overrides: Overrides = None,
    preset: PresetOption = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long each side is timed.")] = 10,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The learned world's speed, and where a cycle's time goes. With no workspace, it trains on a large tag."""
    path, overrides = _or_example(workspace, "speed", overrides, _LARGE_TAG)
    with _trained(path, preset, overrides) as runtime:
        from prowl.bench.speed import measure

        figures = measure(runtime, seconds)
    _emit("speed", figures, as_json)


@app.command()
def console(
    overrides: Overrides = None,
    cycles: Annotated[int, typer.Option(min=1, max=10_000)] = 100,
    failures: Annotated[int, typer.Option(min=1, max=1_000_000)] = 50_000,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The console's answer times with a long history. It uses a scratch workspace."""
    from prowl.cli import launch

    with _scratch("smoke", ["world.name=arena", "budget.per_cycle=2500", *(overrides or [])]) as (runtime, terminal):
        from prowl.bench.console import measure

        launch.run_cycles(runtime, terminal)
        figures = measure(runtime.workspace, cycles, failures)
    _emit("console", figures, as_json)


@contextmanager
def _scratch(preset: str | None, overrides: list[str]) -> Iterator[tuple[Any, Any]]:
    from prowl.cli import launch

    with tempfile.TemporaryDirectory(prefix="prowl-bench-") as folder:
        chosen = launch.choices(Path(folder), preset, None, overrides)
        with launch.watched_runtime(Path(folder), chosen) as watched:
            yield watched


def _or_example(
    workspace: Path | None, name: str, overrides: list[str] | None, example: list[str]
) -> tuple[Path, list[str]]:
    """Where no workspace exists and no world is named, the example is trained in a folder of its own."""
    path, given = paths.workspace_path(workspace), overrides or []
    if (path / paths.MARKER).exists() or any(each.startswith("world.name") for each in given):
        return path, given
    return path / "bench" / name, example + given


@contextmanager
def _trained(
    workspace: Path | None,
    preset: str | None,
    overrides: list[str] | None,
    arena_for: str | None = None,
    check: Callable[[Any], None] | None = None,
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
        launch.run_cycles(runtime, terminal)
        yield runtime


def _emit(name: str, figures: dict[str, Any], as_json: bool, **details: Any) -> None:
    from prowl.bench.machine import describe
    from prowl.cli.output import emit, table

    def show(console: Any, report: dict[str, Any]) -> None:
        if arms := report.get("arms"):
            columns = [each.replace("_", "\n") for each in next(iter(arms.values()))]
            console.print(table(("arm", *columns), ((arm, *map(_spread, row.values())) for arm, row in arms.items())))
            console.print("Means over seeds, with 90% intervals.\n")
        console.print(table(("figure", "value"), ((key, f"{value:.5g}") for key, value in report["figures"].items())))

    emit({"name": name, "figures": figures, **details, "machine": describe()}, as_json, show)


def _spread(interval: dict[str, float]) -> str:
    return f"{interval['mean']:.4g}" + (f" ± {interval['margin']:.2g}" if interval["margin"] else "")
