"""The command injects the faults in a scratch folder, and fails if anything was lost."""

from typing import Annotated

import typer

from benchmarks.common.workspaces import in_scratch_folder
from benchmarks.faults import suite
from prowl.cli.options import JsonOption, WorkspaceOption
from prowl.progress import to_stderr


def command(
    count: Annotated[int, typer.Option(min=1, max=10_000, help="Faults to inject.")] = 100,
    kind: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this kind. It may be repeated.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the moments and the victims.")] = 0,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Inject faults into single stages, and check that nothing is lost."""
    planned = suite.plan(count, kind or [])
    in_scratch_folder("faults", lambda folder: suite.measure(folder, planned, seed, to_stderr), ["lost"], as_json)
