"""These are the commands `prowl captures` and `prowl suspects`."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from infra.descriptors import stdout_to_stderr
from prowl import paths
from prowl.cli.options import ConfigOption, JsonOption, Overrides, PresetOption, WorkspaceOption, group
from prowl.errors import BadCaptures, ProwlError
from prowl.progress import after_a_while, to_stderr

app = group("Import and export recordings, as tables with a row for each episode, step and entity.")
suspects = group("With no reference: imagined situations that are worth recording next.")
SpecOption = Annotated[
    Path | None, typer.Option("--spec", metavar="FILE", help="What the columns mean. Default: FILE.spec.yaml.")
]
Target = Annotated[Path, typer.Argument(metavar="FILE", help="A .csv, .parquet or .jsonl file to write.")]
Cycle = Annotated[int | None, typer.Option(min=1, help="Default: the last cycle that listed any.")]


@app.command("import")
def import_file(
    file: Annotated[str, typer.Argument(help="CSV, Parquet or JSON Lines, a Minari dataset's folder, or minari:ID.")],
    overrides: Overrides = None,
    spec: SpecOption = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import recordings: all of them, or none. Episodes that the workspace has are skipped."""
    from prowl.captures import importing, minari_source
    from prowl.captures.spec import read_spec, spec_path
    from prowl.captures.tables import open_table
    from prowl.cli.output import cell, emit
    from prowl.cli.terminal import interruptible
    from prowl.config.reading import read_layers

    def show(console: Any, report: dict[str, Any]) -> None:
        skipped = f" {report['skipped']:,} were already there." if report["skipped"] else ""
        console.print(f"Imported {report['episodes']:,} episodes, with {report['steps']:,} steps.{skipped}")
        for warning in report["warnings"]:
            console.print(cell(f"Warning: {warning}"))
        if report["lacks"]:
            console.print(f"They have no {report['lacks']}, so they will train a world model, and no agents.")
        if report["episodes"]:
            console.print(f"The next cycle in {report['workspace']} (world.name={report['world']}) trains on them.")

    path, progress = paths.workspace_path(workspace), after_a_while()
    chosen = importing.choose(path, preset, *read_layers(config, overrides))
    with interruptible("Nothing was imported."), ExitStack() as stack:
        if minari_source.is_minari(file):
            source: importing.Source = minari_source.MinariSource(file, progress)
        elif spec or os.path.exists(f"{file}.spec.yaml"):
            source = stack.enter_context(
                importing.table_source(Path(file), read_spec(spec or spec_path(Path(file))), progress)
            )
        else:
            open_table(Path(file))
            raise ProwlError(f"{file} needs a spec. `prowl captures inspect FILE --save` drafts one.")
        with stdout_to_stderr():  # a simulator may print
            report = importing.import_captures(path, chosen, source, progress, to_stderr)
        emit(report, as_json, show)


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="CSV, Parquet or JSON Lines.")],
    spec: Annotated[Path | None, typer.Option("--spec", metavar="FILE", help="Try this spec, and draft none.")] = None,
    save: Annotated[bool, typer.Option("--save", help="Also write the draft to FILE.spec.yaml.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draft a spec, and show what an import with it would hold. The output is itself a spec."""
    from prowl.captures import inspecting
    from prowl.captures.spec import read_spec, spec_path
    from prowl.cli.output import emit
    from prowl.cli.terminal import interruptible
    from prowl.exports import write_file

    if save and (target := spec_path(file.absolute())).exists():
        raise ProwlError(f"{target} exists. Remove it to draft another, or try it with --spec.")
    with interruptible("Nothing was written."):
        report = inspecting.inspect(file, read_spec(spec) if spec else None, after_a_while())
    if save:
        write_file(target, inspecting.as_yaml(report).encode())
        to_stderr(f"Saved as {target}")
    emit(report, as_json, lambda console, _: print(inspecting.as_yaml(report), end=""))
    if report["problem"]:
        raise BadCaptures(report["problem"])


@app.command()
def export(
    file: Target,
    everything: Annotated[bool, typer.Option("--all", help="Also the episodes of mining and evaluation.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the captures as one table, with its spec beside it as FILE.spec.yaml."""
    from prowl.captures.exporting import export_captures
    from prowl.cli.output import emit_files
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        emit_files(export_captures(opened, file, after_a_while(), everything), as_json)


@app.command("list")
def list_imports(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the imports, each with the cycle that took it in."""
    from prowl.cli.output import emit, table
    from prowl.workspace import inbox, open_workspace

    def show(console: Any, rows: list[dict[str, Any]]) -> None:
        shown = [row | {"cycle": {None: "waiting", 0: "base"}.get(row["cycle"], row["cycle"])} for row in rows]
        console.print(table(list(rows[0]), (row.values() for row in shown)) if rows else "Nothing has been imported.")

    with open_workspace(workspace) as opened:
        emit(inbox.described(inbox.imports(opened)), as_json, show)


@suspects.command("list")
def list_suspects(cycle: Cycle = None, workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List a cycle's suspects. None is a failure, as nothing has confirmed it."""
    from prowl.cli.output import emit, table
    from prowl.operations import suspects as found
    from prowl.workspace import open_workspace

    def show(console: Any, rows: list[dict[str, Any]]) -> None:
        headers = [key.replace("_", " ") for key in rows[0]] if rows else []
        console.print(table(headers, (row.values() for row in rows)) if rows else "No cycle has listed suspects.")

    with open_workspace(workspace) as opened:
        emit(found.listing(opened, cycle), as_json, show)


@suspects.command("export")
def export_suspects(
    file: Target, cycle: Cycle = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Write each suspect's recorded start and imagined course, as situations to record."""
    from prowl.cli.output import emit_files
    from prowl.operations import suspects as found
    from prowl.workspace import open_workspace

    with open_workspace(workspace) as opened:
        found.export(opened, cycle, file)
    emit_files([file], as_json)
