"""`prowl report FILE.html` writes one page that needs no other file, and no script."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from infra.registry.tables import Document
from prowl.operations import explaining, failure_sets, metrics, trust
from prowl.operations.status import status
from prowl.operations.trust.estimates import number
from prowl.workspace import Workspace
from prowl.workspace.sharing import shareable

_SHOWN = 5  # patterns, and episodes of each kind


def report_page(workspace: Workspace) -> str:
    mined = [listed["id"] for listed in failure_sets.listing(workspace)]
    facts = {
        "trust": trust.assess(workspace),
        "status": status(workspace),
        "cycles": metrics.by_cycle(workspace),
        "explained": explaining.explain(workspace, later_versions=False) if mined else None,
        "failures": failure_sets.show(workspace, mined[-1])["failures"] if mined else [],
    }
    facts = shareable(workspace, facts)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["number"] = number
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.render(**facts, shown=_SHOWN, curves=_curves(facts["cycles"], facts["trust"]["checks"]))


def _curves(cycles: Sequence[Document], checks: Sequence[Document]) -> str:
    """Returns the picture as a PNG in base 64."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(9, 3.4), layout="constrained")
        returns, errors = figure.subplots(1, 2)
        has_real = any(row["real_steps"] for row in cycles)
        for name in dict.fromkeys(name for row in cycles for name in row if name.split("/")[0].endswith("_return")):
            points = [(row["real_steps" if has_real else "cycle"], row[name]) for row in cycles if name in row]
            style = "o--" if name.startswith("imagined") else "o-"
            returns.plot(*zip(*points, strict=True), style, markersize=3, label=name.replace("_return", ""))
        _finish(returns, "Return in each cycle's evaluation", "Real steps" if has_real else "Cycle")
        ahead: Document = next((check["figures"] for check in checks if check["name"] == "steps_ahead"), {})
        for name, label in (("copy", "the copy"), ("no_change", "predicting no change")) if ahead else ():
            errors.plot(range(1, len(ahead[name]) + 1), ahead[name], label=label)
        errors.set_ylim(bottom=0)
        errors.set_visible(bool(ahead))
        _finish(errors, "Error of the state on held-out play", "Steps ahead")
        figure.savefig(picture, format="png", dpi=150)
    return base64.b64encode(picture.getvalue()).decode()


def _finish(axes: Axes, title: str, across: str) -> None:
    axes.set(title=title, xlabel=across)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        axes.legend(frameon=False, fontsize="small")
