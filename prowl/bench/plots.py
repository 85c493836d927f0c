"""This module plots the benchmarks' reports."""

import io
import math
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from infra.files import write_atomically
from infra.registry.tables import Document

_OURS, _OTHERS = "#d9730d", "#6b7f99"


def save(report: Document, target: Path) -> None:
    """`report` is what `prowl bench NAME --json` prints."""
    figure, picture = Figure(figsize=(9, 3.2), layout="constrained"), io.BytesIO()
    _PLOTS[report["name"]](figure, report)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, format=target.suffix[1:].lower(), dpi=110)
    write_atomically(target, picture.getvalue())


def _ablation(figure: Figure, report: Document) -> None:
    arms, runs = report["arms"], report["runs"]
    titles = {"miss_rate": "Miss rate", "error": "10-step error", "captures_error": "Error on captures"}
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        colours = [_OURS if arm in ("default", "full") else _OTHERS for arm in arms]
        axes.barh(list(arms), [summary[name]["mean"] for summary in arms.values()], color=colours)
        for row, arm in enumerate(arms):
            axes.plot([run[name] for run in runs[arm]], [row] * len(runs[arm]), "k.")
        axes.set_title(title)
        axes.locator_params("x", nbins=4)
    figure.axes[0].invert_yaxis()
    figure.supxlabel("Bars are means, and dots are seeds. Lower is better.", fontsize="medium")


def _control(figure: Figure, report: Document) -> None:
    """Each task has a pair of plots, and each line is one seed."""
    curves: dict[str, dict[tuple[str, int], list[Document]]] = {}
    for point in report["points"]:
        curves.setdefault(point["task"], {}).setdefault((point["method"], point["seed"]), []).append(point)
    columns = min(3, len(curves))
    rows = math.ceil(len(curves) / columns)
    figure.set_size_inches(4.4 * columns, 2.5 * rows)
    for panel, (task, runs) in zip(figure.subfigures(rows, columns, squeeze=False).flat, curves.items(), strict=False):
        by_steps, by_time = panel.subplots(1, 2, sharey=True)
        for (method, _), points in runs.items():
            ours, returns = method == "prowl", [point["mean_return"] for point in points]
            style = {"color": _OURS if ours else _OTHERS, "label": "Prowl" if ours else f"SB3 {method.upper()}"}
            by_steps.plot([point["real_steps"] / 1000 for point in points], returns, ".-", **style)
            by_time.plot([point["cpu_seconds"] / 60 for point in points], returns, ".-", **style)
        by_steps.set(xlabel="Thousands of real steps", ylabel="Return", xlim=0)
        by_time.set(xlabel="CPU minutes", xlim=0)
        if len(lines := {line.get_label(): line for line in by_time.lines}) > 1:
            by_time.legend(lines.values(), lines, frameon=False, fontsize="small", loc="lower right")
        panel.suptitle(task)


def _efficiency(figure: Figure, report: Document) -> None:
    from prowl.bench.efficiency import Point

    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    for side, label, colour in (("prowl", "Prowl", _OURS), ("baseline", "Model-free PPO", _OTHERS)):
        points = [Point(**point) for point in report["curves"][side]]
        returns = [point.mean_return for point in points]
        by_steps.plot([point.real_steps / 1000 for point in points], returns, "o-", color=colour, label=label)
        by_time.plot([point.slow_seconds / 60 for point in points], returns, "o-", color=colour)
    by_steps.set(xlabel="Thousands of real steps", ylabel="Return in the reference", xlim=0)
    by_time.set(xlabel="Minutes, with 50 ms added to each real step", xlim=0)
    by_steps.legend(frameon=False)


def _longevity(figure: Figure, report: Document) -> None:
    points = report["cycles"][1:]  # the first includes the base
    for axes, name in zip(figure.subplots(1, 2), ("seconds", "megabytes"), strict=True):
        values = [point[name] for point in points]
        axes.plot([point["cycle"] for point in points], values, ".-", color=_OURS)
        axes.set(xlabel="Cycle", ylabel=name.capitalize(), ylim=(0, 1.15 * max(values)))


def _render(figure: Figure, report: Document) -> None:
    """Here `report` has only `frames`."""
    figure.set_size_inches(11, 4.4)
    rows = figure.subplots(2, len(report["frames"][0]), squeeze=False)
    for row, frames, label in zip(rows, report["frames"], ("Drawn", "Generated"), strict=True):
        for axes, frame in zip(row, frames, strict=True):
            axes.imshow(frame, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)


_PLOTS: dict[str, Callable[[Figure, Document], None]] = {
    "ablation": _ablation,
    "control": _control,
    "efficiency": _efficiency,
    "longevity": _longevity,
    "render": _render,
}
