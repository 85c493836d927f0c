"""A fork's base isn't trained. It is taken from another workspace, and this record says from which."""

from dataclasses import dataclass

from infra.registry.tables import Cycle, Document
from prowl.workspace import Workspace, cycles
from prowl.workspace.results import CapturesResult, FailureSetResult


@dataclass(frozen=True)
class ForkRecord:
    """Inherited episodes keep their ids, so the fork's own begin at `episodes`.

    They belong to the base, apart from those of the source's earlier cycles, whose numbers count back from it to
    `first_cycle`. So the oldest are sampled and forgotten first, as they would have been in the source.
    """

    source: str  # its folder
    source_id: str
    source_cycles: int
    versions: dict[str, str]  # the source's name for each inherited version, by the fork's
    world_model: int  # the inherited version that training goes on from, which stands in for the old simulator
    episodes: int
    steps: int
    first_cycle: int
    simulator: list[str]  # says how each of the world's settings differs from the source's
    contradictions: list[Document]  # what the source had already stopped training on


def record_of(workspace: Workspace) -> ForkRecord | None:
    """Returns the record of a fork, and None for any other workspace."""
    captured = CapturesResult.find(workspace, cycles.BASE)
    return ForkRecord(**captured.fork) if captured and captured.fork else None


def inherited_episodes(workspace: Workspace) -> int:
    """Returns the number of episodes that another workspace played. They have the lowest ids."""
    return record.episodes if (record := record_of(workspace)) else 0


def changes(workspace: Workspace) -> Document | None:
    """Returns the newest comparison of a fork's simulator with its source's, if a cycle has made one."""
    with workspace.registry.transaction() as tx:
        newest = tx.count(Cycle) - 1
    result = FailureSetResult.find(workspace, newest) or FailureSetResult.find(workspace, newest - 1)
    return result.changes if result else None


def contradictions(workspace: Workspace) -> list[Document]:
    """Returns all that a fork mustn't train on, in the form that `prowl.mining.forks.contradictions` reads."""
    if not (record := record_of(workspace)):
        return []
    found = changes(workspace)
    return [*record.contradictions, *([found["contradiction"]] if found and found["changed"] else [])]
