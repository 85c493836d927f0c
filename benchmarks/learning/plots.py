"""This module plots the reports of the ablation and of the control benchmark."""

import math

from matplotlib.figure import Figure

from infra.registry.tables import Document

_OURS, _OTHERS = "#d9730d", "#6b7f99"


def ablation(figure: Figure, report: Document) -> None:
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


def control(figure: Figure, report: Document) -> None:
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
