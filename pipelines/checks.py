"""Reads asset checks off a stage's result. A check that didn't run gets no result, so Dagster shows it as skipped."""

from collections.abc import Collection, Sequence

import dagster as dg

from infra.registry.tables import Document
from prowl.stages.order import StageSpec

CHECKS = {
    "beats_no_change": "The base model is better than predicting that nothing changes.",
    "beats_random": "The base agents beat random play in the reference or, without one, in imagination.",
    "not_thrashing": "The adversary, if it played, stayed near ordinary play or gained regret by leaving it.",
    "not_regressed": "The new model isn't worse on validation episodes than the one that it replaces in self-play.",
    "better_overall": "The world model has less regret than the champion on validation episodes.",
    "keeps_captures": "On ordinary captures the world model is within the margin of the champion.",
    "keeps_pinned": "On no pinned failure is the world model both wrong and worse than the champion.",
    "holds_against_fixed": "In a competitive world, the agents do no worse than the champion against fixed opponents.",
    "beats_champion": "The agents earn more than the champion: in the reference or, without one, in imagination.",
    "beats_baseline": "The agents beat policies.baseline in paired play in the reference.",
    "sharp_enough": "The renderer passes its promotion rules. The first must beat repeating the last frame.",
}
_WHY_NOT_RUN = {
    "not_thrashing": "The adversary didn't play.",
    "not_regressed": "There are no validation episodes.",
    "keeps_pinned": "No failure is pinned.",
    "beats_champion": "The agents played no whole episode in this cycle.",
    "holds_against_fixed": "It needs whole episodes in a reference with several teams.",
    "beats_baseline": "It needs whole episodes, and policies.baseline.",
}


def specs(stage: StageSpec, asset: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    return [dg.AssetCheckSpec(check, asset=asset, description=CHECKS[check]) for check in stage.checks]


def results(stage: StageSpec, result: Document, selected: Collection[str]) -> list[dg.AssetCheckResult]:
    """Returns the results of those of the stage's checks that were selected and ran."""
    return check_results(result, [name for name in stage.checks if name in selected])


def check_results(result: Document, names: Sequence[str]) -> list[dg.AssetCheckResult]:
    """A failed check warns and doesn't block: the registry enforces the rules, and training goes on."""
    findings = _findings(result)
    return [
        dg.AssetCheckResult(
            check_name=name,
            passed=finding["verdict"] == "passed",
            severity=dg.AssetCheckSeverity.WARN,
            description=f"{finding.get('rule', name)} {finding['verdict']}. {finding.get('note', '')}".strip(),
            metadata={key: value for key, value in finding.items() if isinstance(value, int | float | str)},
        )
        for name in names
        if (finding := findings.get(name))
    ]


def not_run(stage: StageSpec, result: Document) -> dict[str, dg.MetadataValue]:
    """Returns metadata that says why each check without a result didn't run."""
    findings = _findings(result)
    lines = [
        f"{name}: {_WHY_NOT_RUN.get(name) or result.get('skipped') or 'It does not apply.'}"
        for name in stage.checks
        if name not in findings
    ]
    return {"checks_not_run": dg.MetadataValue.text(" ".join(lines))} if lines else {}


def _findings(result: Document) -> dict[str, Document]:
    findings = {}
    for finding in (*result.get("world_model_findings", ()), *result.get("agents_findings", ())):
        if (finding["rule"], finding["verdict"], finding.get("pairs")) == ("beats_champion", "inconclusive", 0):
            continue
        episodes = ", ".join(map(str, finding.get("episodes", ())))
        note = {"note": f"These episodes broke it: {episodes}."} if episodes else {}
        findings[finding["rule"].removesuffix("_in_imagination")] = finding | note
    if (adversary := result.get("adversary")) and adversary.get("steps") != 0:
        thrashing = {"verdict": "failed", "note": "Raise adversary.kl_weight."}
        findings["not_thrashing"] = thrashing if adversary.get("thrashing") else {"verdict": "passed"}
    if verdicts := {finding["rule"]: finding["verdict"] for finding in result.get("renderer_findings", ())}:
        findings["sharp_enough"] = {"verdict": min(verdicts.values()), **verdicts}  # The worst sorts first.
    if "regressed" in result and result.get("validation_episodes") != 0:
        findings["not_regressed"] = {"verdict": "failed" if result["regressed"] else "passed"}
    return findings
