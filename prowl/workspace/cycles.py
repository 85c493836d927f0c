"""The registry records each cycle, and the results of its stages."""

from collections import Counter

from infra.registry import versions
from infra.registry.tables import Cycle, Document, StageResult
from prowl.workspace import Workspace, budget, ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL

BASE = 0
OPEN, COMPLETE = "open", "complete"


def cycle_name(cycle: int) -> str:
    """Returns how messages name a cycle."""
    return f"Cycle {cycle}" if cycle else "Base"


def all_cycles(workspace: Workspace) -> list[Cycle]:
    """Returns every cycle apart from the base."""
    with workspace.registry.transaction() as tx:
        return [cycle for cycle in tx.all(Cycle) if cycle.id != BASE]


def completed(workspace: Workspace) -> int:
    return sum(cycle.state == COMPLETE for cycle in all_cycles(workspace))


def next_id(workspace: Workspace) -> int:
    """Returns the number of the open cycle, or else of the one that would be claimed next."""
    return completed(workspace) + 1


def planned(workspace: Workspace, number: int) -> budget.Plan:
    """Returns what a new cycle would get of the budget. It raises `BudgetSpent` if too little is left."""
    by_purpose = Counter[str]()
    for entry in ledger.entries(workspace):
        by_purpose[entry.purpose] += entry.steps
    spent, evaluated, probed = ledger.spent(workspace), by_purpose["evaluation"], by_purpose[ledger.PROBE]
    return budget.plan(workspace.plain_config, number, spent, evaluated, probed, lengths_before(workspace, number))


def lengths_before(workspace: Workspace, number: int) -> budget.Lengths:
    """Returns how long real play was, as the cycle before this one found."""
    result = result_of(workspace, number - 1, "evaluation" if number > 1 else "base_agents") or {}
    return budget.Lengths(result.get("episode_steps", 0), result.get("verdict_steps", 0))


def claim(workspace: Workspace, number: int) -> Cycle:
    """Finds the cycle, or opens it, which fixes its allowances, its parents and the champions that it must beat."""
    with workspace.registry.transaction() as tx:
        if cycle := tx.one(Cycle, id=number):
            return cycle
    shares = planned(workspace, number)
    with workspace.registry.transaction() as tx:
        plan = {
            **shares._asdict(),
            "parents": {name: versions.aliased(tx, name, versions.LATEST) for name in (WORLD_MODEL, AGENTS)},
            "champions": {name: versions.aliased(tx, name, versions.CHAMPION) for name in (WORLD_MODEL, AGENTS)},
        }
        return tx.one(Cycle, id=number) or tx.add(Cycle(id=number, state=OPEN, plan=plan))


def is_paused(cycle: Cycle) -> bool:
    """Says whether a cycle was opened with `budget.paused`, so that it takes no real step."""
    return cycle.plan["steps"] == {"mining": 0, "evaluation": 0}


def result_of(workspace: Workspace, cycle: int, stage: str) -> Document | None:
    """Returns a stage's stored document, if it has finished. `prowl.workspace.results` gives it with types."""
    with workspace.registry.transaction() as tx:
        row = tx.one(StageResult, cycle=cycle, stage=stage)
    return row.result if row else None
