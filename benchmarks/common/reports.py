"""A benchmark prints its figures, and may draw them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from matplotlib.figure import Figure

from infra.files import write_atomically
from prowl.cli.bench import describe_machine, show_figures
from prowl.cli.output import emit, table
from prowl.errors import ProwlError


def _require_picture(file: Path | None) -> Path | None:
    """Checks the plot's file name before the benchmark runs, which may take hours."""
    if file and file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ProwlError(f"A plot is a .png, .svg or .pdf file, and {file} is none of those.")
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise ProwlError(f"Can't write a plot to {file}: name a file in a folder that exists.")
    return file


PlotOption = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", callback=_require_picture, help="Also draw the result.")
]


def emit_figures(name: str, figures: dict[str, Any], as_json: bool, **details: Any) -> None:
    emit({"name": name, "figures": figures, **details, "machine": describe_machine()}, as_json, _show)


def _show(console: Any, report: dict[str, Any]) -> None:
    if arms := report.get("arms"):
        columns = [key.replace("_", "\n") for key in next(iter(arms.values()))]
        console.print(table(("arm", *columns), ((arm, *map(_spread, row.values())) for arm, row in arms.items())))
        console.print("Means over seeds, with 90% intervals.\n")
    show_figures(console, report)


def _spread(interval: dict[str, float]) -> str:
    return f"{interval['mean']:.4g}" + (f" ± {interval['margin']:.2g}" if interval["margin"] else "")


def save_plot(target: Path, draw: Callable[[Figure], None]) -> None:
    figure, picture = Figure(figsize=(9, 3.2), layout="constrained"), io.BytesIO()
    draw(figure)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, format=target.suffix[1:].lower(), dpi=110)
    write_atomically(target, picture.getvalue())
