"""This module plots real return against real steps, for the workspaces that `prowl compare` has read."""

import io
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from infra.registry.tables import Document
from prowl.errors import ProwlError

Curve = Sequence[tuple[int, float]]
_MOST_IN_A_LABEL = 2  # With more differing settings than this, the legend names the workspaces.
_CAPTION = (
    "A line is the mean of its seeds, and its band spans them.\n"
    "Dots are cycles, apart from those that were evaluated with an unusual episode limit."
)
_DASHES = ("-", "--", ":", "-.")


def curves_of(rows: Sequence[Document]) -> dict[str, Curve]:
    """Returns a workspace's curve for each team. Returns over episodes of another length can't share a curve."""
    limits = Counter(row.get("episode_limit") for row in reversed(rows))
    kept = [row for row in rows if row.get("episode_limit") == limits.most_common(1)[0][0]]
    columns = dict.fromkeys(name for row in kept for name in row if name.startswith("real_return"))
    return {column: [(row["real_steps"], row[column]) for row in kept if column in row] for column in columns}


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the steps that all the curves span, and each curve's return there. No curve is extended."""
    steps = np.unique([step for curve in curves for step, _ in curve])
    steps = steps[(steps >= max(curve[0][0] for curve in curves)) & (steps <= min(curve[-1][0] for curve in curves))]
    return steps, np.array([np.interp(steps, *np.transpose(curve)) for curve in curves])


def plot(comparison: Document, file_format: str) -> bytes:
    """Draws a panel for each world and team. A group's line is its mean, and its band spans its seeds."""
    panels: dict[str, dict[int, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for workspace in comparison["workspaces"]:
        for column, curve in curves_of(workspace["cycles"]).items():
            panels[": ".join([workspace["world"], *column.split("/", 1)[1:]])][workspace["group"]].append(curve)
    if not panels:
        raise ProwlError("None of these workspaces has a real return yet, so there is nothing to plot.")
    columns, picture = min(2, len(panels)), io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(3 + 4.5 * columns, 4.2 * math.ceil(len(panels) / columns)), layout="constrained")
        for index, (title, groups) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(math.ceil(len(panels) / columns), columns, index)
            for group, curves in groups.items():
                (steps, returns), colour = band(curves), f"C{(group - 1) % 10}"
                style, label = _DASHES[(group - 1) // 10 % len(_DASHES)], _label(comparison, group, len(curves))
                axes.plot(steps, returns.mean(0), style, color=colour, label=label)
                axes.fill_between(steps, returns.min(0), returns.max(0), color=colour, alpha=0.2, lw=0)
                points = np.concatenate(curves)
                axes.scatter(points[:, 0], points[:, 1], s=9, color=colour)
            axes.set(title=title, xlabel="Real steps", ylabel="Real return", xlim=0)
            axes.xaxis.set(major_locator=MaxNLocator(6, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False, fontsize="small")
        figure.supxlabel(_CAPTION, fontsize="small")
        figure.savefig(picture, format=file_format, dpi=110)
    return picture.getvalue()


def _label(comparison: Document, group: int, seeds: int) -> str:
    settings = comparison["groups"][group - 1]["settings"]
    parts = [f"{key}={value}" for key, value in settings.items()]
    if not 0 < len(parts) <= _MOST_IN_A_LABEL:
        parts = [workspace["workspace"] for workspace in comparison["workspaces"] if workspace["group"] == group]
    return f"Group {group}: {textwrap.shorten(', '.join(parts), 70)}" + f" ({seeds} seeds)" * (seeds > 1)
