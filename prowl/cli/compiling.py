"""This is the command `prowl compile`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl import paths
from prowl.cli.options import ConfigOption, JsonOption, WorkspaceOption
from prowl.errors import ProwlError
from prowl.progress import to_stderr

_PROBLEMS = 8


def compile_world(
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="It becomes world.name=compiled:NAME.")],
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[DESCRIPTION] [KEY=VALUE]...", help="The description or its file, and any settings."),
    ] = None,
    doc: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A text to draw on. It may be repeated.")
    ] = None,
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this program, with no language model.")
    ] = None,
    tests: Annotated[Path | None, typer.Option(metavar="FILE", help="More unit tests for that program.")] = None,
    captures: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A workspace, or a table with its spec, to score it against.")
    ] = None,
    ground: Annotated[bool, typer.Option(help="Whether a workspace with no reference lends its own captures.")] = True,
    config: ConfigOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a reference from a description, test it and repair it. Exits 1 if it fails its checks."""
    from prowl.cli.output import cell, emit
    from prowl.cli.terminal import interruptible
    from prowl.compiling.requests import Request, run_request
    from prowl.config.reading import read_layers

    settings = [word for word in words or [] if re.match(r"([\w.]+\.\w+|seed|cycles)=", word)]
    if len(rest := [word for word in words or [] if word not in settings]) > 1:
        raise ProwlError("Put the description in quotes, or in a file.")
    request = Request(name, "".join(rest), doc or [], check, tests, captures, ground)
    layers = read_layers(config, settings)
    with interruptible("Nothing was registered."):
        report = run_request(paths.workspace_path(workspace), request, layers, lambda line: to_stderr(cell(line)))
    emit(report, as_json, show_version)
    if not report["passed"]:
        raise typer.Exit(1)


def show_version(console: Any, version: dict[str, Any]) -> None:
    from prowl.cli.output import cell, table
    from prowl.compiling.loop import summary

    ref, kept = f"{version['name']}@v{version['version']}", version["trail"][version["best"]]
    author = f"by {version['written_by']}, in {version['tokens']:,} tokens" if version["written_by"] else "by its user"
    lines = [f"{ref} {'passed' if version['passed'] else 'failed'} its checks. It was written {author}."]
    lines += [f"Assumed: {assumption}" for assumption in (version["specification"] or {}).get("assumptions", ())]
    console.print(*map(cell, (*lines, *version["notes"], "")), sep="\n")
    trail = (
        (f"{index + 1}{' (kept)' * (index == version['best'])}", candidate["rewrote"], summary(candidate))
        for index, candidate in enumerate(version["trail"])
    )
    console.print(table(("candidate", "wrote", "result"), trail))
    for problem in kept["problems"][:_PROBLEMS]:
        console.print(cell(f"\n{problem['check'].replace('_', ' ')}, in {problem['function']}: {problem['message']}"))
    if len(kept["problems"]) > _PROBLEMS:
        console.print(f"\nThe console and --json have {len(kept['problems']) - _PROBLEMS} more.")
    if found := version["grounding"]:
        sides = {"the program": found.get("program"), found.get("neural", {}).get("version"): found.get("neural")}
        console.print(
            "\n"
            + (
                found.get("note")
                or f"On {found['steps']} {'held-out' if found['held_out'] else 'training'} recorded steps:"
            )
        )
        keys = ("accuracy", "state_accuracy", "reward_accuracy", "error")
        if rows := [(name, *(scores[key] for key in keys)) for name, scores in sides.items() if scores]:
            console.print(table(("predicted by", *(key.replace("_", " ") for key in keys)), rows))
    console.print()
    if version["written_by"] and not version["passed"] and set(kept["checks"].values()) == {"passed"}:
        console.print("Only generated unit tests fail, and they can be wrong. Read them before you trust either side.")
    again = f"prowl models export {ref} FOLDER, then prowl compile --name NAME --check FOLDER/world.py"
    if version["trains_here"]:
        console.print(f"To train on it: prowl run world.name={version['name']}")
    elif version["passed"]:
        console.print(f"This workspace has another world. To train on this one: {again} --workspace NEW")
    if version["written_by"]:
        console.print(f"To edit it: {again}")
