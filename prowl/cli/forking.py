"""`prowl fork`"""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli.options import ConfigOption, JsonOption, Overrides, PresetOption, WorkspaceOption


def fork(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="The workspace to start from. It isn't changed.")],
    overrides: Overrides = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a new workspace from another's models and episodes, as when the simulator has changed."""
    from prowl.cli import output
    from prowl.cli.terminal import interruptible, quiet
    from prowl.config.reading import read_layers
    from prowl.errors import ProwlError
    from prowl.workspace import Record, open_workspace

    layers, target = read_layers(config, overrides), paths.workspace_path(workspace)
    if not Record.read(paths.workspace_path(source)):
        raise ProwlError(f"There is no workspace in {paths.workspace_path(source)} to fork.")
    with (
        interruptible("The same command starts again."),
        open_workspace(source) as opened,
        tempfile.TemporaryDirectory(prefix="prowl-") as scratch,
        quiet(Path(scratch, "fork.log")) as terminal,
    ):
        from prowl.operations import forking

        report = forking.fork(opened, target, preset, *layers, progress=terminal.progress)
    output.emit(report, as_json, _print_fork)


def _print_fork(console: Any, report: dict[str, Any]) -> None:
    from prowl.cli.output import cell

    console.print(f"{cell(report['workspace'])} is a fork of {cell(report['source'])}.")
    console.print(f"It inherits {report['episodes']:,} episodes of {report['steps']:,} steps, and these versions:")
    for own, theirs in report["versions"].items():
        console.print(f"  {own}, which was {theirs}")
    if report["simulator"]:
        console.print(f"Its simulator has {cell('; '.join(report['simulator']))}.")
    if report["budget"]:
        console.print(f"Its budget is {report['budget']:,} new real steps.")
    console.print(f"\nNext: prowl run --workspace {shlex.quote(report['workspace'])}")
