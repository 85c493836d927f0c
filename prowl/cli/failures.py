"""These are the `prowl failures` commands."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl.cli.options import JsonOption, WorkspaceOption, group

app = group("Inspect the failure sets that cycles have mined.")
SetId = Annotated[int, typer.Argument(metavar="ID", help="A failure set, as `prowl failures list` numbers it.")]


@app.command("list")
def list_sets(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the failure sets."""
    from prowl.cli.output import emit, table
    from prowl.operations import failure_sets
    from prowl.workspace import open_workspace

    def print_sets(console: Any, sets: list[dict[str, Any]]) -> None:
        console.print(
            table(list(sets[0]), (row.values() for row in sets)) if sets else "No failure set has been mined yet."
        )

    with open_workspace(workspace) as opened:
        emit(failure_sets.listing(opened), as_json, print_sets)


@app.command()
def show(
    set_id: SetId,
    limit: Annotated[int, typer.Option(min=1, help="Failures in the table. JSON has them all.")] = 15,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a set's failures have in common, and the worst of them."""
    from prowl.cli.output import cell, emit, table
    from prowl.operations import failure_sets
    from prowl.workspace import open_workspace

    def print_set(console: Any, found: dict[str, Any]) -> None:
        failures = found["failures"]
        console.print(
            f"Set {found['id']}: {len(failures)} episodes on which {found['world_model']} "
            f"had regret above {cell(found['threshold'])}."
        )
        if failures:
            first = Counter(failure["kind"] for failure in failures)
            for title, counts in (("Kinds", first), ("Found by", Counter(failure["finder"] for failure in failures))):
                console.print(f"{title}: " + "; ".join(f"{name} ({count})" for name, count in counts.most_common()))
            rows = [failure_sets.summary_row(failure) for failure in failures[:limit]]
            console.print()
            console.print(table([key.replace("_", " ") for key in rows[0]], (row.values() for row in rows)))

    with open_workspace(workspace) as opened:
        emit(failure_sets.show(opened, set_id), as_json, print_set)


@app.command()
def export(
    set_id: SetId,
    folder: Annotated[Path, typer.Argument(metavar="TARGET", help="A .csv or .parquet file, or a new folder.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a set's real and predicted episodes as one table, or as stored."""
    from prowl.cli.output import emit_files
    from prowl.operations import failure_sets
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        emit_files(failure_sets.export(opened, set_id, folder), as_json)
