"""Imports in the registry. They wait there, so that importing never disturbs a running cycle."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from infra.registry.tables import CaptureImport, Cycle, Document, EpisodeBatch
from prowl.workspace import Workspace, cycles
from world_model import formats

if TYPE_CHECKING:
    from prowl.captures.schema import Schema

PURPOSE = "imported"


def imports(workspace: Workspace) -> list[CaptureImport]:
    with workspace.registry.transaction() as tx:
        return tx.all(CaptureImport)


def manifest_of(workspace: Workspace, row: CaptureImport) -> Document:
    manifest = json.loads(workspace.store.get(row.manifest))
    formats.require_readable("import", manifest["format"])
    return manifest


def schema_of(workspace: Workspace) -> "Schema | None":
    """That of the first import, which all later ones fit."""
    from prowl.captures.schema import Schema

    return next((Schema.from_json(manifest_of(workspace, each)["schema"]) for each in imports(workspace)), None)


def untrained(workspace: Workspace) -> list[CaptureImport]:
    """Those that no complete cycle has taken in."""
    with workspace.registry.transaction() as tx:
        complete = {each.id for each in tx.all(Cycle, state=cycles.COMPLETE)}
        return [each for each in tx.all(CaptureImport) if each.cycle not in complete]


def take_in(workspace: Workspace, cycle: int) -> list[CaptureImport]:
    """Makes episodes of all that waits, and gives the cycle's imports. Only the holder of the workspace's lock may."""
    for row in (each for each in imports(workspace) if each.cycle is None):
        batches = manifest_of(workspace, row)["batches"]
        with workspace.registry.transaction() as tx:
            first = sum(each.episodes for each in tx.all(EpisodeBatch))
            for batch in batches:
                tx.add(EpisodeBatch(first_episode=first, cycle=cycle, purpose=PURPOSE, **batch))
                first += batch["episodes"]
            tx.all(CaptureImport, id=row.id)[0].cycle = cycle
    return [each for each in imports(workspace) if each.cycle == cycle]


def described(rows: Sequence[CaptureImport]) -> list[Document]:
    return [{key: getattr(each, key) for key in ("id", "source", "episodes", "steps", "cycle")} for each in rows]
