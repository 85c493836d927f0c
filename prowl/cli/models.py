"""These are the `prowl models` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from prowl.cli.options import JsonOption, WorkspaceOption, group
from prowl.config.schema import COMPILED

app = group("List, compare, export and promote model versions.")
Ref = Annotated[str, typer.Argument(metavar="REF", help="NAME@vN or NAME@ALIAS, as in world_model@champion.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It goes in the promotion log.")]


@app.command("list")
def list_versions(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List every version."""
    from prowl.cli.output import emit, table
    from prowl.workspace import models, open_workspace

    def print_versions(console: Any, versions: list[dict[str, Any]]) -> None:
        rows = [
            (
                f"{row['name']}@v{row['version']}",
                row["cycle"] or "base",
                row["aliases"],
                row["digest"][:12],
                _notes(row),
            )
            for row in versions
        ]
        console.print(
            table(("version", "cycle", "aliases", "digest", "notes"), rows)
            if rows
            else "No model has been trained yet."
        )

    with open_workspace(workspace) as opened:
        emit(models.listing(opened), as_json, print_versions)


@app.command()
def show(ref: Ref, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """Show a version's metrics, lineage, judgements and promotions."""
    from prowl.cli.compiling import show_version
    from prowl.cli.output import cell, emit, table
    from prowl.workspace import catalogue, models, open_workspace

    def print_version(console: Any, version: dict[str, Any]) -> None:
        console.print(f"{version['name']}@v{version['version']}  {cell(version['aliases'] + _notes(version))}")
        for key, value in {"digest": version["digest"], **version["lineage"], **version["metrics"]}.items():
            if key not in ("config", "curves", "losses", "flagged", "league", "worst_frames", "faults_left"):
                console.print(f"  {key.replace('_', ' ')}: {cell(value) or '-'}")
        if league := version["metrics"].get("league"):
            console.print("\nAgainst the league, in imagined matches")
            console.print(
                table(
                    ("member", "rating", "share won"),
                    ((f"v{member['version']}", member["rating"], member["win_share"]) for member in league),
                )
            )
        if worst := version["metrics"].get("worst_frames"):
            keys = ("episode", "step", "viewer", "psnr_db")
            console.print("\nIts worst frames. The console shows them.")
            console.print(table(keys, ([frame[key] for key in keys] for frame in worst[:8])))
        for judgement in version["judgements"]:
            _print_judgement(console, judgement)
        console.print()
        for entry in version["log"]:
            console.print(
                cell(
                    f"{entry['time']}  {entry['action']} to v{entry['version']} by {entry['actor']}: {entry['reason']}"
                )
            )

    with open_workspace(workspace) as opened:
        if ref.startswith(COMPILED):
            return emit(catalogue.show(opened, models.find(opened, ref)), as_json, show_version)
        emit(models.show(opened, ref), as_json, print_version)


@app.command()
def compare(
    ref: Ref,
    other: Annotated[str | None, typer.Argument(metavar="[REF]", help="Default: the champion.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge one version against another by the promotion rules. Spends no real steps."""
    from prowl.cli.output import emit
    from prowl.operations import decisions
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        emit(decisions.compare(opened, ref, other), as_json, _print_judgement)


@app.command()
def export(
    ref: Ref,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Also write agents as ONNX files. README.md shows how to call them.")
    ] = False,
) -> None:
    """Write a folder that load_world, load_agents or load_renderer opens with no workspace."""
    from prowl.cli.output import emit_files
    from prowl.exports import require_empty
    from prowl.operations import trust
    from prowl.workspace import catalogue, models, open_workspace

    with open_workspace(workspace) as opened:
        if ref.startswith(COMPILED) and not onnx:
            return emit_files(catalogue.export(opened, models.find(opened, ref), folder), as_json)
        require_empty(folder)
        version = models.find(opened, ref)
        verdict = trust.assess(opened, version) if version.name in (models.WORLD_MODEL, models.AGENTS) else None
        emit_files(models.export(opened, ref, folder, onnx=onnx, trust=verdict), as_json)


@app.command()
def promote(
    ref: Ref,
    force: Annotated[bool, typer.Option("--force", help="Override the promotion rules. Needs --reason.")] = False,
    reason: Reason = "",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a version the champion."""
    from prowl.cli.output import emit
    from prowl.operations import decisions
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        emit(decisions.promote(opened, ref, force=force, reason=reason), as_json, _print_change)


@app.command()
def rollback(
    name: Annotated[str, typer.Argument(help="world_model, agents or renderer.")],
    reason: Reason = "",
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Withdraw the champion and restore the one before. Training continues from that one."""
    from prowl.cli.output import emit
    from prowl.operations import decisions
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        emit(decisions.roll_back(opened, name, reason), as_json, _print_change)


def _notes(version: dict[str, Any]) -> list[str]:
    return [note for note in ("failed", "flagged", "withdrawn", "pruned") if version.get(note)]


def _print_change(console: Any, entry: dict[str, Any]) -> None:
    console.print(f"{entry['name']}@v{entry['version']} is the champion, in place of v{entry['previous']}.")


def _print_judgement(console: Any, judgement: dict[str, Any]) -> None:
    from prowl.cli.output import table

    rival = f"v{judgement['against']}: {judgement['verdict']}" if judgement["against"] else "a trivial baseline"
    console.print(f"\nAgainst {rival}")
    keys = ("rule", "verdict", "gain", "low", "high", "pairs")
    if judgement["findings"]:
        console.print(table(keys, ([finding[key] for key in keys] for finding in judgement["findings"])))
        for finding in judgement["findings"]:
            if episodes := finding.get("episodes"):
                console.print(f"{finding['rule']} failed on these episodes: {', '.join(map(str, episodes))}.")
    elif reverse := judgement.get("reverse"):
        console.print(f"They have played only the other way round. This is how v{reverse['version']} did:")
        _print_judgement(console, reverse)
    else:
        console.print("These versions haven't met in the reference.")
