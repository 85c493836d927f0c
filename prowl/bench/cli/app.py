"""This module registers every benchmark, and defines those that share a workspace."""

import time
from typing import Annotated

import typer

from prowl.bench.cli import captures, compiling, control, memory, mining, play, unseen, upkeep, variants
from prowl.bench.cli.common import PlotOption, emit_figures, or_example, scratch, trained
from prowl.cli.options import JsonOption, Overrides, PresetOption, WorkspaceOption, group

_SPREAD = ["world.name=mpe2.simple_spread_v4", "budget.real_steps=25000"]
_HIGHWAY = ["world.name=highway-fast-v0", "budget.real_steps=5000"]
_LARGE_TAG = [
    "world.name=mpe2.simple_tag_v4",
    "world.kwargs={num_adversaries: 16, num_good: 4}",
    "cycles=1",
    "budget.per_cycle=3000",
]

app = group("Measure Prowl on this machine. Those that score a model first finish the workspace's run, or start one.")
for command in (
    control.control,
    mining.mining,
    memory.memory,
    unseen.unseen,
    variants.variants,
    play.render,
    play.serve,
    upkeep.faults,
    upkeep.cluster,
    upkeep.soak,
    upkeep.workers,
    upkeep.costs,
    captures.offline,
):
    app.command()(command)
app.command("compile")(compiling.bench)
app.command("import")(captures.import_rows)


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
    with scratch(None, fixed + (overrides or [])) as (runtime, _):
        from prowl.bench.selfplay import measure

        figures = measure(runtime, seconds)
    emit_figures("selfplay", figures, as_json)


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
    with trained(workspace, preset, overrides) as runtime:
        from prowl.bench.learning import measure

        figures = measure(runtime, episodes, longer_base)
    emit_figures("learning", figures, as_json)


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
    with trained(workspace, preset, overrides, arena_for="bench fidelity") as runtime:
        from prowl.bench.fidelity import measure

        figures = measure(runtime, episodes, long_steps)
    emit_figures("fidelity", figures, as_json)


@app.command()
def skills(
    overrides: Overrides = None,
    preset: PresetOption = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials of a scenario, or of 3 unseen dead ends.")] = 48,
    matches: Annotated[int, typer.Option(min=1, help="Matches of the last league member against the first.")] = 20,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The agents in fixed arena scenarios, beside random and scripted players."""
    with trained(workspace, preset, overrides, arena_for="bench skills") as runtime:
        from prowl.bench.skills import measure

        figures = measure(runtime, trials, matches)
    emit_figures("skills", figures, as_json)


@app.command()
def ablation(
    overrides: Overrides = None,
    seed: Annotated[list[int] | None, typer.Option(min=0, help="Repeat it for each seed. Default: 101 to 105.")] = None,
    arm: Annotated[
        list[str] | None, typer.Option(help="Repeat it for each arm. Default: uniform, by_error, screens and default.")
    ] = None,
    test_steps: Annotated[int, typer.Option(min=1, help="Real steps of the strangers' play.")] = 10_000,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    strangers: Annotated[int, typer.Option(min=0, help="The seed of the test. Use another while tuning.")] = 100,
    plot: PlotOption = None,
) -> None:
    """The method against its alternatives, on tag unless told. It resumes from the workspace's bench folder."""
    from prowl.bench.arms import DEFAULT_ARMS, DEFAULT_SEEDS, EFFORT, require_fair
    from prowl.bench.cli.experiments import experiment

    require_fair(arm or [], overrides or [])
    with experiment(workspace, "ablation", [*EFFORT, *(overrides or [])]) as (folder, opener):
        from prowl.bench.ablation import measure

        seeds, arms = sorted(set(seed or DEFAULT_SEEDS)), list(dict.fromkeys(arm or DEFAULT_ARMS))
        report = measure(folder, opener, seeds, arms, test_steps, strangers)
    emit_figures("ablation", report.pop("figures"), as_json, plot, **report)


@app.command()
def efficiency(
    overrides: Overrides = None,
    preset: PresetOption = None,
    baseline_steps: Annotated[int, typer.Option(min=100, help="Real steps for model-free PPO.")] = 100_000,
    tuning_steps: Annotated[int, typer.Option(min=100, help="Real steps for each of its 4 trials.")] = 20_000,
    episodes: Annotated[int, typer.Option(min=1, help="Test episodes for each point.")] = 100,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Return against real steps, beside tuned model-free PPO. With no workspace, it trains on spread."""
    path, overrides = or_example(workspace, "efficiency", overrides, _SPREAD)
    from prowl.bench.efficiency import measure, require_fit

    with trained(path, preset, overrides, check=require_fit) as runtime:
        report = measure(runtime, baseline_steps, tuning_steps, episodes)
    emit_figures("efficiency", report.pop("figures"), as_json, plot, **report)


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
    path, overrides = or_example(workspace, "speed", overrides, _LARGE_TAG)
    with trained(path, preset, overrides) as runtime:
        from prowl.bench.speed import measure

        figures = measure(runtime, seconds, time.process_time if cpu_time else time.perf_counter, native)
    emit_figures("speed", figures, as_json)


@app.command()
def transfer(
    overrides: Overrides = None,
    preset: PresetOption = None,
    steps: Annotated[int, typer.Option(min=1, help="Imagined steps that PPO trains for.")] = 200_000,
    episodes: Annotated[int, typer.Option(min=2, help="Real test episodes.")] = 30,
    gamma: Annotated[float, typer.Option(min=0, max=1, help="PPO's discount.")] = 0.9,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stable-Baselines3's PPO, trained in the learned world alone. With no workspace, it trains on highway."""
    path, overrides = or_example(workspace, "transfer", overrides, _HIGHWAY)
    from prowl.bench.transfer import measure, require_fit

    with trained(path, preset, overrides, check=require_fit) as runtime:
        figures = measure(runtime, steps, episodes, gamma)
    emit_figures("transfer", figures, as_json)


@app.command()
def overhead(
    overrides: Overrides = None,
    preset: PresetOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """The share of a whole run that is start-up, orchestration and storage. It uses a scratch workspace."""
    from prowl.bench.overhead import figures, sampled
    from prowl.cli import launch

    with sampled() as seconds, scratch(preset, overrides or []) as (runtime, terminal):
        launch.run_cycles(runtime, terminal)
    emit_figures("overhead", figures(seconds), as_json)


@app.command()
def longevity(
    overrides: Overrides = None,
    preset: PresetOption = "smoke",
    cycles: Annotated[int, typer.Option(min=4, max=10_000, help="The last is compared with the third.")] = 30,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """The time and memory of late cycles, against early ones. It uses a scratch workspace, on tag unless told."""
    # As few captures as may be, and a bound on loading that a small world reaches, so that any growth shows.
    fixed = ["world.name=mpe2.simple_tag_v4", "budget.captures_share=0.05", "finetune.megabytes=1"]
    with scratch(preset, [*fixed, *(overrides or []), f"cycles={cycles}"]) as (runtime, _):
        from prowl.bench.longevity import measure

        report = measure(runtime)
    emit_figures("longevity", report.pop("figures"), as_json, plot, **report)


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

    with scratch("smoke", ["world.name=arena", "budget.per_cycle=2500", *(overrides or [])]) as (runtime, terminal):
        from prowl.bench.console import measure

        launch.run_cycles(runtime, terminal)
        figures = measure(runtime.workspace, cycles, failures)
    emit_figures("console", figures, as_json)
