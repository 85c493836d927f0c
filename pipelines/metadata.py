"""A stage's result as Dagster metadata and check results. Dagster plots each number across cycles."""

import base64
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from infra.registry.tables import Document
from prowl.operations import dagster_home, failure_sets
from prowl.workspace import Workspace, ledger

if TYPE_CHECKING:
    from prowl.workspace.episode_log import EpisodeLog

CHECKS = {
    "beats_no_change": "The base model is better than predicting that nothing changes.",
    "beats_random": "The base agents beat random play in the reference or, without one, in imagination.",
    "not_thrashing": "The adversary, if it played, stayed near ordinary play or gained regret by leaving it.",
    "not_regressed": "The new model isn't worse on validation episodes than the one that it replaces in self-play.",
    "better_overall": "The world model has less regret than the champion on validation episodes.",
    "keeps_captures": "On ordinary captures the world model is within the margin of the champion.",
    "keeps_pinned": "On no pinned failure is the world model both wrong and worse than the champion.",
    "holds_against_fixed": "In a competitive world, the agents do no worse than the champion against fixed opponents.",
    "beats_champion": "The agents beat the champion in paired play: in the reference or, without one, in imagination.",
    "beats_baseline": "The agents beat policies.baseline in paired play in the reference.",
    "sharp_enough": "The renderer passes its promotion rules. The first must beat repeating the last frame.",
}
_WORST_SHOWN = 10


def of_result(
    workspace: Workspace, asset: str, cycle: int, result: Document, log: "EpisodeLog | None" = None
) -> dict[str, Any]:
    shown: dict[str, Any] = {"cycle": cycle, "real_steps_spent": ledger.spent(workspace)}
    for key, value in result.items():
        if key in (
            "real_return",
            "imagined_return",
            "baseline_return",
            "by_finder",
            "adversary",
            "reports",
            "infos",
            "verdicts",
            "outcomes",
        ):
            shown |= {f"{key}/{name}": each for name, each in (value or {}).items() if each is not None}
        elif key == "curves":
            shown |= {f"{name}/{kind}": points[-1] for kind, curve in value.items() for name, points in curve.items()}
        elif key == "losses":
            shown["loss"] = value[-1]
        elif key in ("buffer", "recorded"):
            shown[key] = workspace.store.uri(value)
        elif isinstance(value, int | float | str):
            shown[key] = value
    console, page = dagster_home.console_url(workspace.path), ""
    if "failure_set" in result:
        shown |= _worst_failures(workspace, result["failure_set"], console)
        shown |= _patterns(workspace, result["failure_set"], console, log)
        page = f"failures?cycle={cycle}"
    elif "version" in result:
        page = f"models/{asset.removeprefix('base_')}/{result['version']}"
    elif asset in ("evaluation", "promotion"):
        page = "models"
    return shown | {"console": dg.MetadataValue.url(f"{console}/#/{page}")}


def _patterns(workspace: Workspace, set_id: int, console: str, log: "EpisodeLog | None") -> dict[str, Any]:
    from prowl.operations.explaining import explain

    report = explain(workspace, set_id, later_versions=False, log=log)
    changes = report["changes"]["lines"] if report.get("changes") else []
    shown = {
        "explanation": " ".join([*changes, report["summary"]]),
        "patterns_page": dg.MetadataValue.url(f"{console}/#/failures/patterns?cycle={set_id}"),
    }
    rows = [
        dg.TableRecord({"pattern": found["text"], "failures": len(found["failures"])}) for found in report["patterns"]
    ]
    return shown | ({"patterns": dg.MetadataValue.table(rows)} if rows else {})


def _worst_failures(workspace: Workspace, set_id: int, console: str) -> dict[str, Any]:
    from prowl.operations.pictures.side_by_side import SideBySide
    from world_model.spec import WorldSpec

    found = failure_sets.show(workspace, set_id)
    if not found["failures"]:
        return {"uri": found["uri"]}
    worst, (real, predicted) = found["failures"][0], failure_sets.episode_pairs(workspace, found)[0]
    picture = SideBySide(
        workspace.world_name, WorldSpec.from_json(found["spec"]), real, predicted, found["world_model"]
    )
    png = picture.png(
        worst["diverged_at"] - 1, f"Episode {worst['episode']}, step {worst['diverged_at']}: {worst['kind']}"
    )
    link = f"[Replay it in the console]({console}/#/failures/{worst['episode']})"
    return {
        "uri": found["uri"],
        "worst_failures": dg.MetadataValue.table(
            [dg.TableRecord(failure_sets.summary_row(each)) for each in found["failures"][:_WORST_SHOWN]]
        ),
        "worst_failure": dg.MetadataValue.md(
            f"![The worst failure](data:image/png;base64,{base64.b64encode(png).decode()})\n\n{link}"
        ),
    }


def check_results(result: Document, names: Sequence[str]) -> list[dg.AssetCheckResult]:
    """A failed check warns and doesn't block: the registry enforces the rules, and training goes on."""
    findings = {
        each["rule"].removesuffix("_in_imagination"): each
        for key in ("world_model_findings", "agents_findings")
        for each in result.get(key, ())
    }
    for name in ("beats_random", "beats_champion") if result.get("skipped") else ():
        findings[name] = {"verdict": "passed", "note": f"skipped: {result['skipped']}"}
    findings.setdefault("beats_baseline", {"verdict": "passed", "note": "policies.baseline isn't set"})
    findings.setdefault("holds_against_fixed", {"verdict": "passed", "note": "the world has one team"})
    for name in ("beats_no_change", "beats_random", "keeps_captures"):
        findings.setdefault(name, {"verdict": "passed", "note": "a fork inherits its base"})
    findings.setdefault("keeps_pinned", {"verdict": "passed", "note": "no failure is pinned"})
    thrashing = (result.get("adversary") or {}).get("thrashing")
    advice = {"note": "raise adversary.kl_weight"} if thrashing else {}
    findings["not_thrashing"] = {"verdict": "failed" if thrashing else "passed", **advice}
    if "renderer_findings" in result:
        verdicts = {each["rule"]: each["verdict"] for each in result["renderer_findings"]}
        findings["sharp_enough"] = {"verdict": min(verdicts.values()), **verdicts}  # the worst sorts first
    findings["not_regressed"] = {"verdict": "failed" if result.get("regressed") else "passed"}
    return [
        dg.AssetCheckResult(
            check_name=name,
            passed=findings[name]["verdict"] == "passed",
            severity=dg.AssetCheckSeverity.WARN,
            description=findings[name].get("note") or f"{findings[name].get('rule', name)} {findings[name]['verdict']}",
            metadata={key: value for key, value in findings[name].items() if isinstance(value, int | float | str)},
        )
        for name in names
    ]
