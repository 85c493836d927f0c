"""Says where a workspace stands."""

from collections import defaultdict
from collections.abc import Container

from infra.registry.tables import Alias, CaptureImport, Cycle, Document, StageResult
from prowl.config.schema import NO_REFERENCE
from prowl.operations.stalling import stall
from prowl.workspace import Workspace, budget, cycles, ledger, saved_verdict
from prowl.workspace.results import EvaluationResult


def status(workspace: Workspace) -> Document:
    """Sums up the cycles, the real steps and the champions. It reads only the registry and not the store.

    So `trust` is None unless the verdict on these champions has been worked out already.
    """
    results: dict[int, dict[str, Document]] = defaultdict(dict)
    with workspace.registry.transaction() as tx:
        rows, champions, imports = tx.all(Cycle), tx.all(Alias, alias="champion"), tx.all(CaptureImport)
        for stored in tx.all(StageResult):
            results[stored.cycle][stored.stage] = stored.result
    by_cycle: dict[int, int] = defaultdict(int)
    by_purpose: dict[str, int] = defaultdict(int)
    for entry in ledger.entries(workspace):
        by_purpose[entry.purpose] += entry.steps
        if entry.purpose != ledger.TEST:
            by_cycle[entry.cycle] += entry.steps
    tests = by_purpose.pop(ledger.TEST, 0)
    summaries = [_summary(row, results[row.id], by_cycle[row.id]) for row in rows]
    reports = [results[row.id]["test_report"] | {"cycle": row.id} for row in rows if "test_report" in results[row.id]]
    evaluated = (results[row.id]["evaluation"] for row in rows if "evaluation" in results[row.id])
    evaluations = [EvaluationResult.from_document(document) for document in evaluated]
    listed = workspace.record.settings.get("world", {}).get("variants")
    return {
        "workspace": str(workspace.path),
        "world": workspace.world_name,
        "has_reference": workspace.world_name != NO_REFERENCE,
        "imported": {
            "episodes": sum(imported.episodes for imported in imports),
            "steps": sum(imported.steps for imported in imports),
            "waiting_steps": sum(imported.steps for imported in imports if imported.cycle is None),
        },
        "base": summaries[0] if summaries else None,
        "cycles": summaries[1:],
        "real_steps": {
            "budgeted": sum(by_purpose.values()),
            "test": tests,
            "budget": budget.total(workspace.plain_config, len(summaries) - 1) + by_purpose.get(ledger.REPAIR, 0),
            "by_purpose": dict(by_purpose),
        },
        "store": workspace.record.store,
        "store_url": workspace.store_url,
        "champions": {alias.name: alias.version for alias in champions},
        "test": reports[-1] if reports else None,
        "fork": results[cycles.BASE].get("captures", {}).get("fork"),
        "stall": stall(evaluations, workspace.world_name == NO_REFERENCE),
        "trust": saved_verdict.read(workspace),
        **({"variants": _variants(listed, summaries, reports)} if listed else {}),
    }


def _variants(listed: Container[str], summaries: list[Document], reports: list[Document]) -> dict[str, Document]:
    """Gives each variant its totals over all cycles, its latest regret, and its figures in the latest test."""
    found: dict[str, Document] = defaultdict(lambda: {"mining_steps": 0, "failures": 0, "regret": None, "test": None})
    for name, figures in (pair for summary in summaries for pair in summary.get("by_variant", {}).items()):
        own = found[name]
        own["mining_steps"] += figures.get("mining_steps", 0)
        own["failures"] += figures.get("failures", 0)
        own["regret"] = figures.get("regret", own["regret"])
    for name, figures in reports[-1].get("by_variant", {}).items() if reports else ():
        found[name]["test"] = figures
    return {name: own for name, own in found.items() if name in listed}  # A fork may have dropped some.


def _summary(cycle: Cycle, results: dict[str, Document], steps: int) -> Document:
    base = cycle.id == cycles.BASE
    model = results.get("base_world_model" if base else "world_model", {})
    played = results.get("base_agents" if base else "evaluation", {})
    firsts = {
        name: "flagged" if result["flagged"] else "promoted"
        for name, result in (("world_model", model), ("agents", played))
        if base and "flagged" in result
    }
    by_variant: dict[str, Document] = defaultdict(dict)
    for result in (results.get("failure_set", {}), model, played):
        for name, figures in result.get("by_variant", {}).items():
            by_variant[name] |= figures
    return {
        "id": cycle.id,
        "state": cycle.state,
        "real_steps": steps,
        "model_error": model.get("error"),
        "base_error": model.get("error" if base else "base_error"),
        "miss_rate": model.get("miss_rate"),
        "infos": played.get("infos", {}),
        "episode_limit": played.get("episode_limit"),
        "versions": {
            "world_model": model.get("version"),
            "agents": results.get("base_agents" if base else "agents", {}).get("version"),
        },
        "rating": results.get("base_agents" if base else "agents", {}).get("rating"),
        "failures": results.get("failure_set", {}).get("failures"),
        "exploits": results.get("failure_set", {}).get("exploits"),
        "adversary": results.get("failure_set", {}).get("adversary"),
        "imagined_return": played.get("imagined_return"),
        "real_return": played.get("real_return"),
        "failed_share": played.get("failed_share"),
        "baseline_return": played.get("baseline_return"),
        "suspects": results.get("failure_set", {}).get("unconfirmed_suspects"),
        "skipped": played.get("skipped"),
        "promotion": results.get("promotion", {}).get("outcomes", firsts),
        "seconds": {stage: result["seconds"] for stage, result in results.items()},
        **({"by_variant": dict(by_variant)} if by_variant else {}),
    }
