"""These are the `prowl failures` commands."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl.cli.options import JsonOption, WorkspaceOption, group

app = group("Inspect the failure sets that cycles have mined.")
SetId = Annotated[int, typer.Argument(metavar="ID", help="A failure set, as `prowl failures list` numbers it.")]
_KINDS, _FAILURES, _VERSIONS = 12, 8, 8  # A line names at most so many of each.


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
            for title, key in (("Kinds", "kind"), ("Wrong endings", "ending"), ("Found by", "finder")):
                if counts := Counter(failure[key] for failure in failures if failure.get(key)).most_common(_KINDS):
                    console.print(f"{title}: " + "; ".join(f"{cell(name)} ({count})" for name, count in counts))
            rows = [failure_sets.summary_row(failure) for failure in failures[:limit]]
            console.print()
            console.print(table([key.replace("_", " ") for key in rows[0]], (row.values() for row in rows)))

    with open_workspace(workspace) as opened:
        emit(failure_sets.show(opened, set_id), as_json, print_set)


@app.command()
def explain(
    set_id: Annotated[int | None, typer.Argument(metavar="[ID]", help="A failure set. Default: the newest.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say in plain words where the world model is wrong, worst first."""
    from prowl.cli.output import emit
    from prowl.progress import ProgressLines, to_stderr
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        from prowl.operations import explaining

        emit(explaining.explain(opened, set_id, progress=ProgressLines(to_stderr)), as_json, _print_patterns)


def _print_patterns(console: Any, report: dict[str, Any]) -> None:
    from prowl.cli.output import cell

    if changes := report.get("changes"):
        console.print(*map(cell, changes["lines"]), sep="\n", end="\n\n")
    console.print(f"Set {report['id']}: {cell(report['summary'])}")
    for number, pattern in enumerate(report["patterns"], 1):
        console.print(f"\n{number}. {cell(pattern['text'])}")
        if failures := pattern["failures"]:
            more = f", and {len(failures) - _FAILURES:,} more" if len(failures) > _FAILURES else ""
            console.print(f"   Failures: {', '.join(map(str, failures[:_FAILURES]))}{more}")
        *earlier, newest = pattern["errors"]
        if earlier:
            shown = [*earlier[:: math.ceil(len(earlier) / _VERSIONS)], newest]
            errors = (f"v{row['version']} {cell(row['error'])}" + " (withdrawn)" * row["withdrawn"] for row in shown)
            console.print("   Error there: " + ", ".join(errors))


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
