"""This module registers, finds, describes and exports versions of models."""

from __future__ import annotations

import json
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING

from infra.errors import Damaged
from infra.registry import versions
from infra.registry.tables import Alias, Document, Judgement, LogEntry, Pruned, Version
from infra.store.base import digest_of
from prowl.config.schema import COMPILED
from prowl.errors import ProwlError
from prowl.exports import require_empty, write_export
from prowl.workspace import Workspace
from prowl.workspace.model_card import model_card
from prowl.workspace.staging import StagedWrites

if TYPE_CHECKING:
    from agents.team import Team
    from world_model.renderer.kinds import AnyRenderer
    from world_model.renderer.video.model import VideoRenderer
    from world_model.simulation.checkpoint import Checkpoint, LearnedWorld

WORLD_MODEL, AGENTS, RENDERER = "world_model", "agents", "renderer"
MANIFEST = "manifest.json"


def find(workspace: Workspace, ref: str) -> Version:
    with workspace.registry.transaction() as tx:
        return versions.resolve(tx, ref)


def numbered(workspace: Workspace, name: str, number: int) -> Version:
    return find(workspace, f"{name}@v{number}")


def aliased(workspace: Workspace, name: str, alias: str) -> Version | None:
    """Returns the version with this alias, or None if the model has no version yet."""
    with workspace.registry.transaction() as tx:
        number = versions.aliased(tx, name, alias)
        return tx.one(Version, name=name, version=number) if number else None


def pruned(workspace: Workspace, name: str) -> set[int]:
    """Returns the versions whose weights `prowl gc` has removed."""
    with workspace.registry.transaction() as tx:
        return {row.version for row in tx.all(Pruned, name=name)}


def checkpoint_of(workspace: Workspace, version: Version) -> Checkpoint:
    from world_model.simulation.checkpoint import Checkpoint

    if version.name.startswith(COMPILED):
        raise ProwlError(f"{version.ref} is a program, and not a trained model. Train on it: world.name={version.name}")
    with workspace.registry.transaction() as tx:
        versions.require_weights(tx, version.name, version.version)
    manifest = json.loads(workspace.store.get(version.manifest))
    files = {name: workspace.store.get(digest) for name, digest in manifest.pop("files").items()}
    if version.name == AGENTS:
        manifest["action_repeat"] = version.lineage["config"]["world"].get("action_repeat", 1)
    return Checkpoint(manifest, files)


def load_world(workspace: Workspace, version: Version) -> LearnedWorld:
    from world_model.simulation.checkpoint import LearnedWorld

    return LearnedWorld.from_checkpoint(checkpoint_of(workspace, version))


def load_team(workspace: Workspace, version: Version) -> Team:
    from agents.team import Team

    return Team.from_checkpoint(checkpoint_of(workspace, version))


def load_renderer(workspace: Workspace, version: Version) -> AnyRenderer:
    from world_model.renderer.kinds import renderer_from

    return renderer_from(checkpoint_of(workspace, version))


def video_champion(workspace: Workspace) -> tuple[int, VideoRenderer] | None:
    """Returns the champion renderer and its number, if there is one and it learned from recorded frames."""
    from world_model.renderer.video.model import VideoRenderer

    version = aliased(workspace, RENDERER, versions.CHAMPION)
    if version and isinstance(renderer := load_renderer(workspace, version), VideoRenderer):
        return version.version, renderer
    return None


def load(workspace: Workspace, version: Version) -> LearnedWorld | Team | AnyRenderer:
    if version.name == AGENTS:
        return load_team(workspace, version)
    return load_world(workspace, version) if version.name == WORLD_MODEL else load_renderer(workspace, version)


def register(
    draft: StagedWrites, name: str, cycle: int, checkpoint: Checkpoint, metrics: Document, lineage: Document
) -> int:
    """Stages a new version, and returns the number that it will have. Only the holder of the workspace's lock may."""
    with draft.workspace.registry.transaction() as tx:
        number = tx.count(Version, name=name) + 1
    ref = f"{name}@v{number}"
    files = {file: draft.put(data, f"{ref} {file}") for file, data in checkpoint.files.items()}
    manifest = draft.put_json({**checkpoint.manifest, "files": files}, f"{ref} manifest")
    draft.on_commit(lambda tx: versions.register(tx, name, cycle, files["weights"], manifest, metrics, lineage))
    return number


def listing(workspace: Workspace) -> list[Document]:
    with workspace.registry.transaction() as tx:
        rows, aliases = tx.all(Version), tx.all(Alias)
        verdicts = {
            (judgement.name, judgement.version): judgement.verdict
            for judgement in sorted(tx.all(Judgement), key=lambda judgement: judgement.created)
        }
        withdrawn = {name: versions.withdrawn(tx, name) for name in {row.name for row in rows}}
        removed = {(row.name, row.version) for row in tx.all(Pruned)}
    return [
        {
            "name": row.name,
            "version": row.version,
            "aliases": [alias.alias for alias in aliases if (alias.name, alias.version) == (row.name, row.version)],
            "digest": row.digest,
            "cycle": row.cycle,
            "parent": row.lineage["parent"],
            "verdict": verdicts.get((row.name, row.version)),
            "flagged": row.metrics.get("flagged", False),
            **({"failed": not row.metrics["passed"]} if row.name.startswith(COMPILED) else {}),
            "withdrawn": row.version in withdrawn[row.name],
            "pruned": (row.name, row.version) in removed,
        }
        for row in rows
    ]


def show(workspace: Workspace, ref: str) -> Document:
    """Describes a version, with its metrics, lineage, judgements and part in the promotion log."""
    version = find(workspace, ref)
    with workspace.registry.transaction() as tx:
        judgements, log = (
            tx.all(Judgement, name=version.name, version=version.version),
            tx.all(LogEntry, name=version.name),
        )
    listed = next(row for row in listing(workspace) if (row["name"], row["version"]) == (version.name, version.version))
    return listed | {
        "metrics": version.metrics,
        "lineage": version.lineage,
        "judgements": [judgement_document(judgement) for judgement in judgements],
        "log": [log_document(entry) for entry in log if version.version in (entry.version, entry.previous)],
    }


def judgement_document(judgement: Judgement) -> Document:
    return {
        "against": judgement.against or None,
        "verdict": judgement.verdict,
        "findings": judgement.evidence["findings"],
    }


def log_document(entry: LogEntry) -> Document:
    fields = {key: getattr(entry, key) for key in ("name", "action", "version", "previous", "actor", "reason")}
    return fields | {"time": entry.created.replace(tzinfo=entry.created.tzinfo or UTC).isoformat(timespec="seconds")}


def export(
    workspace: Workspace, ref: str, folder: Path, *, onnx: bool = False, trust: Document | None = None
) -> list[Path]:
    """Writes a folder that `load_world`, `load_agents` or `load_renderer` opens with no workspace.

    Its model card leads with `trust`, the verdict on this version.
    """
    from prowl.workspace.sharing import shareable
    from world_model.simulation.checkpoint import TRAINING

    version = find(workspace, ref)
    if onnx and version.name != AGENTS:
        raise ProwlError(f"--onnx exports agents, and {version.ref} isn't a version of them.")
    checkpoint = checkpoint_of(workspace, version)
    for only_for_training in (TRAINING, "adversary"):
        checkpoint.files.pop(only_for_training, None)
    files = {f"{name}.safetensors": data for name, data in checkpoint.files.items()}
    digests = {name: digest_of(data) for name, data in checkpoint.files.items()}
    manifest = {"name": version.name, "version": version.version, "files": digests, **checkpoint.manifest}
    policies = []
    if onnx:
        require_empty(folder)  # before the slow part
        from agents.onnx_policies import export_policies

        policies = export_policies(load_team(workspace, version))
    files |= {policy.file: policy.data for policy in policies}
    manifest, shown, trust = shareable(workspace, (manifest, show(workspace, version.ref), trust))
    files["README.md"] = model_card(shown, manifest, policies, trust).encode()
    return write_export(folder, files | {MANIFEST: json.dumps(manifest, indent=2).encode()})


def read_export(folder: Path) -> tuple[str, Checkpoint]:
    """Returns the name and the checkpoint of an exported model."""
    from world_model.simulation.checkpoint import Checkpoint

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        digests = manifest.pop("files")
        files = {name: (folder / f"{Path(name).name}.safetensors").read_bytes() for name in digests}
        name = manifest.pop("name")
    except (OSError, ValueError, KeyError) as error:
        raise ProwlError(f"{folder} isn't a whole export of a model: {error}") from None
    for file, digest in digests.items():
        if digest_of(files[file]) != digest:
            raise Damaged(f"{folder / file}.safetensors doesn't match its digest.")
    return name, Checkpoint(manifest, files)


def newest_sound_world(workspace: Workspace, number: int) -> Version:
    """Returns this version of the world model or, if it regressed, its nearest ancestor that didn't."""
    version = numbered(workspace, WORLD_MODEL, number)
    while version.metrics["regressed"] and version.lineage["parent"] not in pruned(workspace, WORLD_MODEL):
        version = numbered(workspace, WORLD_MODEL, version.lineage["parent"])
    return version
