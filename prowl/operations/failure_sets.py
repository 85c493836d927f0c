"""Reading the failure sets that cycles have mined."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from infra.errors import NotFound
from infra.registry.tables import Document, FailureSet
from infra.store.base import object_uri
from prowl.exports import write_export, write_file
from prowl.workspace import Workspace
from world_model import formats

if TYPE_CHECKING:
    from world_model.episode import Episode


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


def failing_version(workspace: Workspace, set_id: int) -> int:
    """The version of the world model whose failures these are."""
    return int(show(workspace, set_id)["world_model"].rpartition("@v")[2])


def episode_pairs(workspace: Workspace, manifest: Document) -> "list[tuple[Episode, Episode]]":
    """Each failure's real and predicted episode, in the manifest's order."""
    from world_model.episode import episodes_from_parquet

    sides = [
        episodes_from_parquet(workspace.store.get(manifest["files"][name]))
        for name in ("real", "predicted")
        if manifest["files"]
    ]
    return list(zip(*sides, strict=True))


def as_table(workspace: Workspace, set_id: int, suffix: str) -> bytes:
    from prowl.operations import episode_tables
    from world_model.spec import WorldSpec

    manifest = show(workspace, set_id)
    return episode_tables.encoded(WorldSpec.from_json(manifest["spec"]), episode_pairs(workspace, manifest), suffix)


def export(workspace: Workspace, set_id: int, target: Path) -> list[Path]:
    """A .csv or .parquet file gets one tidy table. A folder gets the stored episodes and the manifest."""
    suffix = target.suffix.lower().lstrip(".")
    if suffix in ("csv", "parquet"):
        write_file(target, as_table(workspace, set_id, suffix))
        return [target]
    manifest = show(workspace, set_id)
    files = {f"{name}.parquet": workspace.store.get(digest) for name, digest in manifest["files"].items()}
    return write_export(target, files | {"manifest.json": json.dumps(manifest, indent=2).encode()})


def summary_row(failure: Document) -> Document:
    return {
        "episode": failure["episode"],
        **({"recording": failure.get("recording", "")} if failure["finder"] == "recording" else {}),
        "regret": round(failure["regret"], 4),
        "kind": failure["kind"],
        "finder": failure["finder"],
        "diverged_at": failure["diverged_at"],
        "at_fault": ", ".join(f"{each['entity']} {each['property']}" for each in failure["faults"][:3]),
    }


def _rows(workspace: Workspace) -> list[FailureSet]:
    with workspace.registry.transaction() as tx:
        return tx.all(FailureSet)


def _described(workspace: Workspace, row: FailureSet) -> Document:
    return {"id": row.id, "cycle": row.cycle, "count": row.count, "uri": object_uri(workspace.store_url, row.manifest)}
