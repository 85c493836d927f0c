"""A stage's result as Dagster metadata and check results. Dagster plots each number across cycles."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from infra.registry.tables import Document
from prowl import failure_sets, ledger
from prowl.workspace import Workspace

CHECKS = {
    "beats_no_change": "The base model is better than predicting that nothing changes.",
    "beats_random": "The base agents beat random play in the reference.",
    "not_regressed": "The new model isn't worse on validation episodes than the one that it replaces in self-play.",
    "better_overall": "The world model has less regret than the champion on validation episodes.",
    "keeps_captures": "On ordinary captures the world model is within the margin of the champion.",
    "holds_against_fixed": "In a competitive world, the agents do no worse than the champion against fixed opponents.",
    "beats_champion": "The agents beat the champion in paired play in the reference.",
}
_WORST_SHOWN = 10


def of_result(workspace: Workspace, cycle: int, result: Document) -> dict[str, Any]:
    shown: dict[str, Any] = {"cycle": cycle, "real_steps_spent": ledger.spent(workspace)}
    for key, value in result.items():
        if key in ("real_return", "imagined_return", "by_finder", "verdicts", "outcomes"):
            shown |= {f"{key}/{name}": each for name, each in (value or {}).items()}
        elif key == "curves":
            shown |= {f"{name}/{kind}": points[-1] for kind, curve in value.items() for name, points in curve.items()}
        elif key == "losses":
            shown["loss"] = value[-1]
        elif key in ("buffer", "recorded"):
            shown[key] = workspace.store.uri(value)
        elif isinstance(value, int | float | str):
            shown[key] = value
    if "failure_set" in result:
        found = failure_sets.show(workspace, result["failure_set"])
        rows = [dg.TableRecord(failure_sets.summary_row(each)) for each in found["failures"][:_WORST_SHOWN]]
        shown["uri"] = found["uri"]
        if rows:
            shown["worst_failures"] = dg.MetadataValue.table(rows)
    return shown


def check_results(result: Document, names: Sequence[str]) -> list[dg.AssetCheckResult]:
    """A failed check warns and doesn't block: the registry enforces the rules, and training goes on."""
    findings = {
        each["rule"]: each for key in ("world_model_findings", "agents_findings") for each in result.get(key, ())
    }
    findings.setdefault("holds_against_fixed", {"verdict": "passed", "note": "the world has one team"})
    findings["not_regressed"] = {"verdict": "failed" if result.get("regressed") else "passed"}
    return [
        dg.AssetCheckResult(
            check_name=name,
            passed=findings[name]["verdict"] == "passed",
            severity=dg.AssetCheckSeverity.WARN,
            description=findings[name]["verdict"],
            metadata={key: value for key, value in findings[name].items() if value is not None},
        )
        for name in names
    ]
