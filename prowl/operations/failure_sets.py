"""This module reads and exports the failure sets that cycles have mined."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from infra.errors import NotFound
from infra.registry.tables import Document, FailureCase, FailureSet, Version
from infra.store.base import object_uri
from prowl.exports import write_export, write_file
from prowl.mining.confirmed import cases
from prowl.workspace import Workspace, models
from world_model import formats

if TYPE_CHECKING:
    from world_model.data.episode import Episode


def listing(workspace: Workspace) -> list[Document]:
    return [_described(workspace, row) for row in _rows(workspace)]


def show(workspace: Workspace, set_id: int) -> Document:
    """Returns the set's manifest, with its failures worst first."""
    rows = {row.id: row for row in _rows(workspace)}
    if set_id not in rows:
        known = f"Sets run from 1 to {max(rows)}." if rows else "None has been mined yet."
        raise NotFound(f"There is no failure set {set_id}. {known}")
    manifest = json.loads(workspace.store.get(rows[set_id].manifest))
    formats.require_readable("failure_set", manifest["format"])
    return _described(workspace, rows[set_id]) | manifest


def failing_version(workspace: Workspace, set_id: int) -> int:
    """Returns the version of the world model whose failures these are."""
    return int(show(workspace, set_id)["world_model"].rpartition("@v")[2])


def versions_from(workspace: Workspace, first: int) -> list[int]:
    """Returns the versions of the world model, from `first` on, that still have their weights."""
    with workspace.registry.transaction() as tx:
        newest = tx.count(Version, name=models.WORLD_MODEL)
    return sorted(set(range(first, newest + 1)) - models.pruned(workspace, models.WORLD_MODEL))


def episode_pairs(workspace: Workspace, manifest: Document) -> "list[tuple[Episode, Episode]]":
    """Returns each failure's real and predicted episode, in the manifest's order."""
    sides = _sides(workspace, manifest)
    return list(zip(sides["real"], sides["predicted"], strict=True)) if sides else []


def as_table(workspace: Workspace, set_id: int, suffix: str) -> bytes:
    from prowl.operations import episode_tables
    from world_model.data.spec import WorldSpec

    manifest = show(workspace, set_id)
    spec, sides = WorldSpec.from_json(manifest["spec"]), _sides(workspace, manifest)
    return episode_tables.encoded(spec, sides, suffix, _facts_by_episode(workspace, manifest))


def _sides(workspace: Workspace, manifest: Document) -> "dict[str, list[Episode]]":
    """A set without "forgiven" has real values among its predictions, so its model predicts it again if it can."""
    from prowl.mining.confirmed import scoring
    from world_model.data.episode import episodes_from_parquet

    sides = {name: episodes_from_parquet(workspace.store.get(digest)) for name, digest in manifest["files"].items()}
    version = models.find(workspace, manifest["world_model"])
    if not sides or "forgiven" in sides or version.version in models.pruned(workspace, version.name):
        return sides
    model, settings = models.load_world(workspace, version).model, workspace.plain_config.mining
    return scoring.as_exported(sides["real"], scoring.compare(model, sides["real"], settings))


def facts_of(case: FailureCase, version: int) -> Document:
    """Returns the columns that an export adds for a failure. `version` is the world model that made its prediction."""
    return {
        "failure_kind": case.kind,
        "regret": case.regret,
        "finder": case.finder,
        "status": "dismissed" if case.dismissed else case.status,
        "fixed_in": case.fixed_in,
        "pinned": case.pinned,
        "note": case.note,
        "version": version,
    }


def _facts_by_episode(workspace: Workspace, manifest: Document) -> dict[int, Document]:
    version = failing_version(workspace, manifest["id"])
    return {episode: facts_of(case, version) for episode, case in cases.of_cycle(workspace, manifest["cycle"]).items()}


def export(workspace: Workspace, set_id: int, target: Path) -> list[Path]:
    """A .csv or .parquet file gets one tidy table. A folder gets the stored episodes and the manifest."""
    from world_model.data.episode import episodes_to_parquet

    suffix = target.suffix.lower().lstrip(".")
    if suffix in ("csv", "parquet"):
        write_file(target, as_table(workspace, set_id, suffix))
        return [target]
    manifest = show(workspace, set_id)
    facts = _facts_by_episode(workspace, manifest)
    manifest["failures"] = [facts.get(failure["episode"], {}) | failure for failure in manifest["failures"]]
    files = {f"{name}.parquet": episodes_to_parquet(side) for name, side in _sides(workspace, manifest).items()}
    return write_export(target, files | {"manifest.json": json.dumps(manifest, indent=2).encode()})


def summary_row(failure: Document) -> Document:
    return {
        "episode": failure["episode"],
        **({"recording": failure.get("recording", "")} if failure["finder"] == "recording" else {}),
        "regret": round(failure["regret"], 4),
        "kind": failure["kind"],
        "finder": failure["finder"],
        "diverged_at": failure["diverged_at"],
        "at_fault": ", ".join(
            f"{fault['entity']} {fault.get('name') or fault['property']}" for fault in failure["faults"][:3]
        ),
    }


def _rows(workspace: Workspace) -> list[FailureSet]:
    with workspace.registry.transaction() as tx:
        return tx.all(FailureSet)


def _described(workspace: Workspace, row: FailureSet) -> Document:
    return {"id": row.id, "cycle": row.cycle, "count": row.count, "uri": object_uri(workspace.store_url, row.manifest)}
