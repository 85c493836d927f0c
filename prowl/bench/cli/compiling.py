"""This is the command `prowl bench compile`."""

from typing import Annotated

import typer

from prowl import paths
from prowl.cli.options import JsonOption, Overrides, WorkspaceOption
from prowl.errors import ProwlError
from prowl.progress import to_stderr


def bench(
    overrides: Overrides = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this description. It may be repeated.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Descriptions to compile at once.")] = 1,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    steps: Annotated[int, typer.Option(min=0, max=10**5, help="Recorded steps to ground each one in.")] = 0,
    development: Annotated[bool, typer.Option(help="Use the ten that the compiler is developed on.")] = False,
) -> None:
    """Compile ten descriptions with the configured language model, and check them against hidden behaviour."""
    from prowl.bench.cli.common import emit_figures
    from prowl.bench.compiling import measure, tasks
    from prowl.cli import launch

    if not set(only or ()) <= set(tasks(development)):
        raise ProwlError(f"--only takes {', '.join(tasks(development))}.")
    config = launch.choices(paths.workspace_path(workspace), None, None, overrides).resolve()
    report = measure(config, only or tasks(development), jobs, to_stderr, steps, development)
    to_stderr(f"The model was {report['model']}.")
    emit_figures("compile", report.pop("figures"), as_json, **report)
