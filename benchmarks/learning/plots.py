"""This module plots the reports of the ablation and of the control benchmark."""

import math

from matplotlib.figure import Figure

from infra.registry.tables import Document

_OURS, _OTHERS = "#d9730d", "#6b7f99"
_LABELS = {"prowl": "With mining", "own_play": "Own play"}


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
    """Each task has a plot, in which each line is one seed."""
    curves: dict[str, dict[tuple[str, int], list[Document]]] = {}
    for point in report["points"]:
        curves.setdefault(point["task"], {}).setdefault((point["method"], point["seed"]), []).append(point)
    columns = min(3, len(curves))
    rows = math.ceil(len(curves) / columns)
    figure.set_size_inches(3.4 * columns, 2.5 * rows)
    for index, (task, runs) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        for (method, _), points in runs.items():
            steps, returns = ([point[key] for point in points] for key in ("real_steps", "mean_return"))
            label = _LABELS.get(method, f"SB3 {method.upper()}")
            axes.plot(
                [step / 1000 for step in steps],
                returns,
                ".-",
                color=_OURS if method == "prowl" else _OTHERS,
                label=label,
            )
        axes.set(title=task, xlabel="Thousands of real steps", ylabel="The champion's return", xlim=0)
        if index == 1 and len(lines := {line.get_label(): line for line in axes.lines}) > 1:
            axes.legend(handles=list(lines.values()), frameon=False, fontsize="small")
