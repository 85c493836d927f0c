"""This module registers every command, and defines the simplest ones."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli import bench, captures, checking, comparing, compiling, failures, forking, maintenance, models, playing
from prowl.cli.maintenance import verify
from prowl.cli.options import ConfigOption, JsonOption, Overrides, PresetOption, WorkspaceOption, group

_POLICY = "module:callable, or the path of a Stable-Baselines3 .zip, an RLlib checkpoint or an ONNX export."

app = group("Prowl trains agents and their simulator together.")
app.add_typer(bench.app, name="bench")
app.add_typer(failures.app, name="failures")
app.add_typer(models.app, name="models")
app.add_typer(captures.app, name="captures")
app.add_typer(captures.suspects, name="suspects")
app.command()(checking.check)
app.command()(forking.fork)
app.command()(comparing.compare)
app.command("compile")(compiling.compile_world)
app.command()(playing.play)
for command in (maintenance.init, verify, maintenance.gc, maintenance.doctor, maintenance.backup, maintenance.copy):
    app.command()(command)


@app.command()
def run(
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Run only the next cycle, and only up to this stage.")
    ] = None,
) -> None:
    """Run, or resume, until `cycles` cycles are complete."""
    from prowl.cli import launch, output, summary

    path = paths.workspace_path(workspace)
    output.emit(launch.run(path, launch.choices(path, preset, config, overrides), until), as_json, summary.show_status)


@app.command()
def up(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The Dagster UI's port. 0 picks a free one.")
    ] = paths.DAGSTER_PORT,
    console_port: Annotated[int, typer.Option(min=0, max=65535, help="The console's port.")] = paths.CONSOLE_PORT,
    console_host: Annotated[
        str, typer.Option(help="Where the console listens. Beyond loopback it needs a token.")
    ] = "127.0.0.1",
    workspace: WorkspaceOption = None,
    host: Annotated[
        str, typer.Option(help="Where the Dagster UI listens. It has no login, so change this only in a container.")
    ] = "127.0.0.1",
) -> None:
    """Serve the Dagster UI, the console and the local MinIO."""
    from infra.errors import ServiceError
    from prowl.web.serving import serve

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    print("Starting...", flush=True)
    try:
        with serve(paths.workspace_path(workspace), port, console_host, console_port, host) as served:
            print(
                *(f"{name}: {address}" for name, address in served.addresses.items()),
                "Ctrl-C stops it.",
                sep="\n",
                flush=True,
            )
            served.dagster.wait()
            raise ServiceError(f"Dagster stopped. Its log is {served.log}.")
    except KeyboardInterrupt:
        print("Stopped.")


@app.command()
def status(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show the cycles, the real steps spent and the champions."""
    from prowl.cli import output, summary
    from prowl.operations.status import status
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        output.emit(status(opened), as_json, summary.show_status)


@app.command()
def report(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE.html]", help="Also write a page to send on.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say how far the learned world can be trusted, and why. Spends no real steps."""
    from prowl import exports
    from prowl.cli import output, summary
    from prowl.errors import ProwlError
    from prowl.operations import trust
    from prowl.workspace import open_workspace
    from prowl.workspace.sharing import shareable

    if file and file.suffix.lower() not in (".html", ".htm"):
        raise ProwlError(f"The report is a web page, so {file} should end in .html.")
    with open_workspace(workspace) as opened:
        verdict = shareable(opened, trust.assess(opened))
        if file:
            from prowl.operations.trust.page import report_page

            exports.write_file(file, report_page(opened).encode())
    output.emit(verdict, as_json, summary.show_verdict)


@app.command()
def evaluate(
    ref: Annotated[str, typer.Argument(metavar="REF|POLICY", help=f"A version such as agents@v2, {_POLICY}")],
    episodes: Annotated[int, typer.Option(min=2, help="Test episodes. They are outside the budget.")] = 50,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a version, or a policy of your own, in the reference and in the learned world."""
    from prowl.cli import launch, output, summary

    sys.path.append(str(Path.cwd()))  # The policy's module needn't lie beside the simulator's.
    with launch.watched_tests(workspace) as runtime:
        from prowl.operations import evaluating

        scores = evaluating.evaluate(runtime, ref, episodes)
    output.emit(scores, as_json, summary.show_scores)


@app.command()
def repair(
    policy: Annotated[str, typer.Argument(help=_POLICY)],
    real_steps: Annotated[int, typer.Option(help="Real steps to spend. They are added to the budget.")] = 500,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Repair the world model where a policy of your own goes."""
    from prowl.cli import launch, output, summary
    from prowl.workspace import open_workspace

    sys.path.append(str(Path.cwd()))
    with open_workspace(workspace) as opened:
        path, choices = opened.path, opened.record.choices
    with launch.watched_runtime(path, choices, "The episodes that were played are kept.") as (runtime, _):
        from prowl.operations import repairing

        result = repairing.repair(runtime, policy, real_steps)
    output.emit(result, as_json, lambda console, _: console.print(summary.repair_line(result)))


@app.command()
def animate(
    file: Annotated[Path, typer.Argument(help="The GIF to write.")],
    seed: Annotated[int, typer.Option(min=0, help="Chooses the episode.")] = 0,
    steps: Annotated[int, typer.Option(min=1, max=200, help="Steps to show.")] = 50,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw the reference beside its learned copy."""
    from prowl import exports
    from prowl.cli import launch, output
    from prowl.errors import ProwlError

    if file.suffix.lower() != ".gif":
        raise ProwlError(f"The animation is a GIF, so {file} should end in .gif.")
    with launch.watched_tests(workspace) as runtime:
        from prowl.operations.pictures import animation

        exports.write_file(file, animation.animate(runtime, seed, steps))
    output.emit_files([file], as_json)


@app.command()
def settings(
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the settings that `prowl run` would use with these arguments. Changes nothing."""
    from prowl.cli import launch, output
    from prowl.config.reading import FIELDS

    def show(console: Any, values: dict[str, Any]) -> None:
        rows = (
            (key, "unset" if value in (None, {}) else str(value), FIELDS[key].metadata["help"])
            for key, value in values.items()
        )
        console.print(output.table(("setting", "value", "meaning"), rows))

    output.emit(launch.choices(paths.workspace_path(workspace), preset, config, overrides).shown(), as_json, show)
