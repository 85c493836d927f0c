"""The patterns in a failure set."""

from functools import lru_cache

from fastapi import APIRouter

from infra.registry.tables import Document
from prowl.mining.confirmed import cases
from prowl.mining.confirmed.statuses import withdrawn_versions
from prowl.operations import explaining, failure_sets
from prowl.web.console.failure_routes import Number
from prowl.web.console.source import WorkspaceArg
from prowl.workspace import Workspace, models

router = APIRouter(prefix="/api")


@router.get("/patterns")
def patterns(workspace: WorkspaceArg, cycle: Number = None) -> Document:
    """Explains the failure set of a cycle, or the newest one. `sets` lists the others."""
    sets = [row["id"] for row in failure_sets.listing(workspace)]
    if not sets:
        return {"sets": []}
    dismissed, withdrawn = cases.marked(workspace, "dismissed"), withdrawn_versions(workspace, models.WORLD_MODEL)
    state = len(sets), len(models.listing(workspace)), frozenset(dismissed), frozenset(withdrawn)
    return _explained(workspace, cycle, state) | {"sets": sets}


@lru_cache(maxsize=16)
def _explained(workspace: Workspace, cycle: int | None, state: tuple[object, ...]) -> Document:
    """This takes seconds, so it is kept until the `state` of the workspace changes."""
    return explaining.explain(workspace, cycle)
