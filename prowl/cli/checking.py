"""This is the command `prowl check`."""

from typing import Annotated, Any

import typer

from infra.descriptors import stdout_to_stderr
from prowl import paths
from prowl.cli.options import ConfigOption, JsonOption, Overrides, PresetOption, WorkspaceOption
from prowl.progress import after_a_while


def check(
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    steps: Annotated[int, typer.Option(min=10, max=10**6, help="The most real steps to take.")] = 200,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try the reference, and say what `prowl run` would take with these arguments. Trains nothing."""
    from prowl.cli import launch, output
    from prowl.cli.terminal import interruptible

    path = paths.workspace_path(workspace)
    chosen = launch.choices(path, preset, config, overrides)
    settings = chosen.resolve()
    with interruptible("Nothing was changed."), stdout_to_stderr():
        from prowl.operations import checking

        report = checking.check(path, settings, steps, after_a_while(), chosen)
    output.emit(report, as_json, _show)


def _show(console: Any, report: dict[str, Any]) -> None:
    from prowl.captures.names import listed
    from prowl.cli.output import cell, table

    adapter = f"the adapter {report['adapter']}" if report["adapter"] else "no adapter"
    console.print(f"{report['world']} works, with {adapter}. Episodes last up to {report['max_steps']:,} steps.\n")
    rows = (
        (kind["name"], listed(kind["agents"], 4), kind["observations"], kind["actions"] + ", masked" * kind["masked"])
        for kind in report["kinds"]
    )
    console.print(table(("kind", "agents", "observations", "actions"), rows))
    run, repeats = report["run"], "yes" if report["repeats_by_seed"] else f"no: {report['difference']}"
    variants, inputs = "; ".join(report["variants"]), ", ".join(report["variant_inputs"])
    lines = [
        f"\nTeams: {_teams(report)}",
        *([f"Variants: {variants}, which the model tells apart by {inputs}"] if variants else []),
        *(f"Policy {name} plays {listed(agents, 6)}" for name, agents in report["policies"].items()),
        f"Speed: {cell(report['steps_per_s'])} real steps a second, and {cell(1000 * report['reset_s'])} ms a reset",
        f"Episodes: {_episodes(report)}",
        f"Repeats by seed: {repeats}",
        f"This check took {report['real_steps_taken']:,} real steps, of {report['played_by']} play.",
        f"\nThe run: {run['cycles']} cycles, {run['real_steps']:,} real steps, {run['test_steps']:,} more for tests.",
        f"On this machine's processor, about {_duration(run['seconds'])}:",
        *(f"  {name.replace('_', ' ')}: {_duration(seconds)}" for name, seconds in run["seconds_by_work"].items()),
        *(f"\nWarning: {warning}" for warning in report["warnings"]),
    ]
    console.print(*map(cell, lines), sep="\n")


def _teams(report: dict[str, Any]) -> str:
    from prowl.captures.names import listed

    teams = report["teams"]
    first, *others = (agent for members in teams.values() for agent in members)
    if not others:
        return "one agent plays alone"
    members = " against ".join(f"{team} ({listed(agents, 4)})" for team, agents in teams.items())
    if report["teams_declared"]:
        return f"{members}, as declared. world.teams changes that."
    if len(teams) > 1:
        change = f"If they are partners, set 'world.teams={{all: [{', '.join(map(str, (first, *others)))}]}}'."
        return f"{members}. They are taken for rivals, because their rewards oppose. {change}"
    change = f"If some are rivals, name each team's agents: 'world.teams={{first: [{first}], second: [...]}}'."
    return f"{members}. They are taken for partners, because their rewards weren't seen to oppose. {change}"


def _episodes(report: dict[str, Any]) -> str:
    if report["episodes_ended"]:
        return f"about {report['episode_steps']:,} steps each, going by those seen"
    return (
        f"none ended within {report['longest_episode']:,} steps, so the forecast takes them to last "
        f"{report['episode_steps']:,}. To see one end, raise --steps. If they never end, set world.max_steps."
    )


def _duration(seconds: float) -> str:
    size, unit = next(unit for unit in ((3600, "h"), (60, "min"), (1, "s")) if seconds >= 2 * unit[0] or unit[0] == 1)
    return f"{seconds / size:,.0f} {unit}"
