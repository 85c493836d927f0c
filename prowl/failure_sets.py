"""Reading the failure sets that cycles have mined."""

import json
from pathlib import Path

from infra.errors import NotFound
from infra.registry.tables import Document, FailureSet
from infra.store.base import object_uri
from prowl.exports import write_export
from prowl.workspace import Workspace
from world_model import formats


def listing(workspace: Workspace) -> list[Document]:
    return [_described(workspace, row) for row in _rows(workspace)]


def show(workspace: Workspace, set_id: int) -> Document:
    """The set's manifest, with its failures worst first."""
    rows = {row.id: row for row in _rows(workspace)}
    if set_id not in rows:
        known = f"Sets run from 1 to {max(rows)}." if rows else "None has been mined yet."
        raise NotFound(f"There is no failure set {set_id}. {known}")
    manifest = json.loads(workspace.store.get(rows[set_id].manifest))
    formats.require_readable("failure_set", manifest["format"])
    return _described(workspace, rows[set_id]) | manifest


def export(workspace: Workspace, set_id: int, folder: Path) -> list[Path]:
    """Writes the real and predicted episodes as Parquet, and then the manifest."""
    manifest = show(workspace, set_id)
    files = {f"{name}.parquet": workspace.store.get(digest) for name, digest in manifest["files"].items()}
    files["manifest.json"] = json.dumps(manifest, indent=2).encode()
    return write_export(folder, files)


def summary_row(failure: Document) -> Document:
    return {
        "episode": failure["episode"],
        "regret": round(failure["regret"], 4),
        "finder": failure["finder"],
        "diverged_at": failure["diverged_at"],
        "at_fault": ", ".join(f"{each['entity']} {each['property']}" for each in failure["faults"][:3]),
    }


def _rows(workspace: Workspace) -> list[FailureSet]:
    with workspace.registry.transaction() as tx:
        return tx.all(FailureSet)


def _described(workspace: Workspace, row: FailureSet) -> Document:
    return {"id": row.id, "cycle": row.cycle, "count": row.count, "uri": object_uri(workspace.store_url, row.manifest)}
