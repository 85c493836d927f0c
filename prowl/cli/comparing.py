"""This is the command `prowl compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from prowl.cli.options import JsonOption

_FORMATS = ("png", "svg", "pdf")
_HEADERS = (
    "workspace",
    "group",
    "seed",
    "cycles",
    "real\nsteps",
    "minutes",
    "model\nerror",
    "real\nreturn",
    "episode\nlimit",
    "test\nreturn",
)


def compare(
    workspaces: Annotated[list[Path], typer.Argument(metavar="WORKSPACE WORKSPACE...", help="The folders to compare.")],
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot real return against real steps: a .png, .svg or .pdf.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Set workspaces side by side: what differs in their settings, and how they did."""
    from prowl import exports
    from prowl.cli import output
    from prowl.errors import ProwlError
    from prowl.operations import comparing

    if plot and plot.suffix[1:].lower() not in _FORMATS:
        raise ProwlError(f"The plot must end in .png, .svg or .pdf, and {plot} doesn't.")
    comparison = comparing.compare(workspaces)
    if plot:
        from prowl.operations.pictures import learning_curves

        exports.write_file(plot, learning_curves.plot(comparison, plot.suffix[1:].lower()))
    output.emit(comparison | {"plot": plot and str(plot)}, as_json, _show)


def _show(console: Any, comparison: dict[str, Any]) -> None:
    from prowl.cli.output import cell, table

    groups = comparison["groups"]
    if keys := list(groups[0]["settings"]):
        rows = ((key, *(_setting(group["settings"][key]) for group in groups)) for key in keys)
        console.print(table(("setting", *(f"group {group['group']}" for group in groups)), rows))
    else:
        console.print("Apart from the seed, these workspaces have the same settings.")
    console.print()
    console.print(table(_HEADERS, map(_row, comparison["workspaces"])))
    console.print("\nThe real return is that of the last cycle's agents, and the test return that of the champion.")
    console.print("Each model's error is measured on its own workspace's validation episodes.")
    plot = comparison["plot"]
    console.print(
        f"The learning curves are in {cell(plot)}." if plot else "For the learning curves, add --plot FILE.png."
    )


def _setting(value: Any) -> str:
    """Settings are shown in full, because rounding could hide the difference."""
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _row(workspace: dict[str, Any]) -> tuple[Any, ...]:
    last = workspace["cycles"][-1] if workspace["cycles"] else {}
    return (
        workspace["workspace"],
        workspace["group"],
        str(workspace["seed"]),
        last.get("cycle"),
        last.get("real_steps"),
        last["seconds"] / 60 if last else None,
        last.get("model_error"),
        _returns(last),
        last.get("episode_limit"),
        _returns(workspace["test"]),
    )


def _returns(row: dict[str, Any]) -> Any:
    teams = {name.partition("/")[2]: mean for name, mean in row.items() if name.startswith("real_return/")}
    return teams or row.get("real_return")
