"""Imports wait in the registry until a cycle takes them in, so that importing never disturbs a running cycle."""

import json
from collections.abc import Sequence

from infra.registry.tables import CaptureImport, Cycle, Document, EpisodeBatch
from prowl.workspace import Workspace, cycles
from world_model import formats

PURPOSE = "imported"


def imports(workspace: Workspace) -> list[CaptureImport]:
    with workspace.registry.transaction() as tx:
        return tx.all(CaptureImport)


def manifest_of(workspace: Workspace, row: CaptureImport) -> Document:
    manifest = json.loads(workspace.store.get(row.manifest))
    formats.require_readable("import", manifest["format"])
    return manifest


def untrained(workspace: Workspace) -> list[CaptureImport]:
    """Returns the imports that no complete cycle has taken in."""
    with workspace.registry.transaction() as tx:
        complete = {cycle.id for cycle in tx.all(Cycle, state=cycles.COMPLETE)}
        return [row for row in tx.all(CaptureImport) if row.cycle not in complete]


def take_in(workspace: Workspace, cycle: int) -> list[CaptureImport]:
    """Makes episodes of all that waits, and gives the cycle's imports. Only the holder of the workspace's lock may."""
    for row in (row for row in imports(workspace) if row.cycle is None):
        batches = manifest_of(workspace, row)["batches"]
        with workspace.registry.transaction() as tx:
            first = sum(batch.episodes for batch in tx.all(EpisodeBatch))
            for batch in batches:
                tx.add(EpisodeBatch(first_episode=first, cycle=cycle, purpose=PURPOSE, **batch))
                first += batch["episodes"]
            tx.all(CaptureImport, id=row.id)[0].cycle = cycle
    return [row for row in imports(workspace) if row.cycle == cycle]


def described(rows: Sequence[CaptureImport]) -> list[Document]:
    return [{key: getattr(row, key) for key in ("id", "source", "episodes", "steps", "cycle")} for row in rows]
