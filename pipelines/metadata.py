"""Turns a stage's result into Dagster metadata. Dagster plots each number across cycles."""

import base64
import re
from typing import TYPE_CHECKING, Any

import dagster as dg

from infra.registry.tables import Document
from prowl.operations import dagster_home, failure_sets, metrics, trust
from prowl.workspace import Workspace, ledger

if TYPE_CHECKING:
    from prowl.workspace.episode_log import EpisodeLog

_GROUPS = (
    *("real_return", "imagined_return", "baseline_return", "infos", "own_metrics"),
    *("by_finder", "adversary", "reports", "verdicts", "outcomes"),
)
_RULE_COLUMNS = ("rule", "verdict", "gain", "low", "high", "pairs")  # A user's own rules have no check, only a row.
_WORST_SHOWN = 10


def of_result(
    workspace: Workspace,
    asset: str,
    cycle: int,
    result: Document,
    log: "EpisodeLog | None" = None,
    *,
    in_full: bool = True,
) -> dict[str, Any]:
    """Returns the metadata of a stage's first materialisation in a cycle. Only `in_full` has patterns and a picture."""
    spent = sum(row.steps for row in ledger.entries(workspace) if row.cycle <= cycle and row.purpose != ledger.TEST)
    shown = {"cycle": cycle, "real_steps_spent": spent, **_figures(workspace, result)}
    if "failure_set" in result:
        set_id = result["failure_set"]
        page = f"{dagster_home.console_url(workspace.path)}/#/failures/patterns?cycle={set_id}"
        patterns = _patterns(workspace, set_id, log) if in_full else {}
        shown = patterns | _worst_failures(workspace, set_id, with_picture=in_full) | shown
        shown["patterns_page"] = dg.MetadataValue.url(page)
    if findings := [*result.get("world_model_findings", ()), *result.get("agents_findings", ())]:
        shown["rules"] = _table([{key: _short(finding.get(key)) for key in _RULE_COLUMNS} for finding in findings])
    return shown | {"console": _console_link(workspace, asset, cycle, result)}


def of_repeat(workspace: Workspace, asset: str, cycle: int, result: Document) -> dict[str, Any]:
    """Returns the metadata of a stage that an earlier run finished. Its figures are in a form that isn't plotted."""
    return {
        "note": f"An earlier run finished this stage of {f'cycle {cycle}' if cycle else 'the base'}.",
        "result": dg.MetadataValue.json(_figures(workspace, result)),
        "console": _console_link(workspace, asset, cycle, result),
    }


def verdict(workspace: Workspace) -> dict[str, Any]:
    """Returns how far the champions' learned world can be trusted. It takes seconds, unless it has been saved."""
    judged = trust.assess(workspace)
    reasons = "\n".join(f"- {_as_markdown(reason)}" for reason in judged["reasons"])
    return {"verdict": judged["headline"], "reasons": dg.MetadataValue.md(reasons)}


def _figures(workspace: Workspace, result: Document) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for key, value in result.items():
        if not value and (result.get("skipped") or not isinstance(value, int | float)):  # Skipped work has no zeros.
            continue
        if key in _GROUPS:
            figures |= {f"{key}/{name}": figure for name, figure in value.items() if figure is not None}
        elif key == "by_variant":
            figures |= {name: figure for name, figure in metrics.variant_figures(value).items() if figure is not None}
        elif key == "curves":
            for kind, curves in value.items():
                figures |= {f"{name}/{kind}": points[-1] for name, points in curves.items() if points}
        elif key == "losses":
            figures["loss"] = value[-1]
        elif key in ("buffer", "recorded"):
            figures[key] = workspace.store.uri(value)
        elif isinstance(value, int | float | str):
            figures[key] = value
    return figures


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    return dg.MetadataValue.table([*map(dg.TableRecord, rows)])


def _short(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _console_link(workspace: Workspace, asset: str, cycle: int, result: Document) -> dg.UrlMetadataValue:
    page = ""
    if "failure_set" in result:
        page = f"failures?cycle={cycle}"
    elif result.get("version"):
        page = f"models/{asset.removeprefix('base_')}/{result['version']}"
    elif asset in ("evaluation", "promotion"):
        page = "models"
    return dg.MetadataValue.url(f"{dagster_home.console_url(workspace.path)}/#/{page}")


def _patterns(workspace: Workspace, set_id: int, log: "EpisodeLog | None") -> dict[str, Any]:
    from prowl.operations.explaining import explain

    report = explain(workspace, set_id, later_versions=False, log=log)
    console = dagster_home.console_url(workspace.path)
    changes = report["changes"]["lines"] if report.get("changes") else []
    explanation = " ".join([*changes, report["summary"]])
    paragraphs, texts = [_as_markdown(explanation)], {}
    for number, found in enumerate(report["patterns"], 1):
        links = ", ".join(
            f"[{episode}]({console}/#/failures/{episode})" for episode in found["failures"][:_WORST_SHOWN]
        )
        paragraphs.append(f"{number}. {_as_markdown(found['text'])}" + (f" Worst failures: {links}." if links else ""))
        texts[f"pattern_{number}"] = found["text"]
    return {
        "explanation": explanation,
        # The UI's table cuts a long text short, but opens Markdown in a dialog of its own.
        "patterns": dg.MetadataValue.md("\n\n".join(paragraphs)),
        **texts,
    }


def _as_markdown(text: str) -> str:
    """Escapes a text, which may hold the user's own names for columns."""
    return re.sub(r"[\\`*_\[\]<>&~|#!]", r"\\\g<0>", " ".join(text.split()))


def _worst_failures(workspace: Workspace, set_id: int, with_picture: bool) -> dict[str, Any]:
    found = failure_sets.show(workspace, set_id)
    shown: dict[str, Any] = {"uri": found["uri"]}
    if worst := found["failures"][:_WORST_SHOWN]:
        shown["worst_failures"] = _table([*map(failure_sets.summary_row, worst)])
        link = (
            f"[Replay it in the console]({dagster_home.console_url(workspace.path)}/#/failures/{worst[0]['episode']})"
        )
        shown["worst_failure"] = dg.MetadataValue.md(
            f"{_picture(workspace, found)}\n\n{link}" if with_picture else link
        )
    return shown


def _picture(workspace: Workspace, found: Document) -> str:
    """Draws the set's worst failure where it diverges, as a Markdown image."""
    from prowl.mining.confirmed.failures import Fault
    from prowl.operations.pictures.side_by_side import SideBySide
    from world_model.data.spec import WorldSpec

    worst, (real, predicted) = found["failures"][0], failure_sets.episode_pairs(workspace, found)[0]
    spec, step = WorldSpec.from_json(found["spec"]), worst["diverged_at"]
    fault = Fault(**worst["faults"][0]) if worst["faults"] else None
    picture = SideBySide(workspace.world_name, spec, real, predicted, found["world_model"], fault=fault)
    png = picture.png(step - 1, f"Episode {worst['episode']}, step {step}: {worst['kind']}")
    return f"![The worst failure](data:image/png;base64,{base64.b64encode(png).decode()})"
