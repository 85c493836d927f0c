"""Claiming a cycle, and the record of its stages."""

from infra.registry import versions
from infra.registry.tables import Cycle, Document, StageResult
from prowl.workspace import Workspace, budget, ledger
from prowl.workspace.models import AGENTS, WORLD_MODEL

BASE = 0
OPEN, COMPLETE = "open", "complete"
STAGES = (
    "captures",
    "base_world_model",
    "base_agents",
    "failure_set",
    "world_model",
    "agents",
    "evaluation",
    "promotion",
)


def stages_until(last: str) -> tuple[str, ...]:
    return STAGES[: STAGES.index(last) + 1]


def all_cycles(workspace: Workspace) -> list[Cycle]:
    """Without the base."""
    with workspace.registry.transaction() as tx:
        return [cycle for cycle in tx.all(Cycle) if cycle.id != BASE]


def completed(workspace: Workspace) -> int:
    return sum(cycle.state == COMPLETE for cycle in all_cycles(workspace))


def next_id(workspace: Workspace) -> int:
    """The open cycle, or else the one that would be claimed next."""
    return completed(workspace) + 1


def claim(workspace: Workspace, number: int) -> Cycle:
    """Finds the cycle, or opens it, which fixes its allowances, its parents and the champions that it must beat."""
    spent = ledger.spent(workspace)
    probed = sum(each.steps for each in ledger.entries(workspace) if each.purpose == ledger.PROBE)
    with workspace.registry.transaction() as tx:
        if cycle := tx.one(Cycle, id=number):
            return cycle
        plan = {
            "steps": budget.allowances(workspace.config, number, spent, probed),
            "parents": {name: versions.aliased(tx, name, versions.LATEST) for name in (WORLD_MODEL, AGENTS)},
            "champions": {name: versions.aliased(tx, name, versions.CHAMPION) for name in (WORLD_MODEL, AGENTS)},
        }
        return tx.add(Cycle(id=number, state=OPEN, plan=plan))


def result_of(workspace: Workspace, cycle: int, stage: str) -> Document | None:
    with workspace.registry.transaction() as tx:
        row = tx.one(StageResult, cycle=cycle, stage=stage)
    return row.result if row else None
