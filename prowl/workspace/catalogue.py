"""The registry keeps compiled worlds. Every result is a version, and only one that passed can be the champion."""

import fcntl
import json
import re
from pathlib import Path

from infra.errors import NotFound, Refused
from infra.locks import open_lock
from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Document, Judgement, LogEntry, Version
from prowl import paths
from prowl.config.layers import has_begun
from prowl.config.schema import COMPILED
from prowl.errors import ProwlError
from prowl.exports import write_export
from prowl.workspace import Record, Workspace, cycles, inbox, models
from prowl.workspace.results import CapturesResult
from prowl.workspace.staging import StagedWrites
from world_model import formats

_ACTOR = "the checks"


def model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,59}", name := name.removeprefix(COMPILED)):
        raise ProwlError(f"A world's name is up to 60 letters, digits, hyphens and underscores, and not {name!r}.")
    return COMPILED + name


def register(workspace: Workspace, name: str, record: Document, lineage: Document) -> Version:
    """Stores a version. `record` has the specification, the tests and the trail, where `best` indexes the one kept."""
    draft, kept = StagedWrites(workspace), record["trail"][record["best"]]
    metrics = {key: kept[key] for key in ("passed", "checks")} | {
        "repairs": len(record["trail"]) - 1,
        "tests_passed": sum(kept["tests"].values()),
        "tests": len(kept["tests"]),
    }
    made: list[Version] = []

    def add(tx: Transaction) -> None:
        parent = versions.aliased(tx, name, versions.LATEST)
        made.append(
            versions.register(tx, name, cycles.BASE, files["source"], manifest, metrics, lineage | {"parent": parent})
        )
        if kept["passed"]:
            promote(tx, made[0], _ACTOR, "passed its checks")

    with open_lock(paths.writers_lock_path(workspace.path), fcntl.LOCK_SH):
        files = {"source": draft.put(kept["source"].encode(), f"the source of a version of {name}")}
        stored = {"format": formats.current("compiled_world"), "files": files, **record}
        manifest = draft.put(json.dumps(stored).encode(), f"the record of a version of {name}")
        draft.on_commit(add)
        draft.commit()
    return made[0]


def promote(tx: Transaction, version: Version, actor: str, reason: str) -> LogEntry:
    """Makes a version the champion if it passed its checks. Nothing overrides them."""
    _require_passed(version)
    champion = versions.aliased(tx, version.name, versions.CHAMPION) or 0
    evidence = {"summary": "checks passed", "findings": []}
    versions.record_judgement(
        tx, Judgement(name=version.name, version=version.version, against=champion, verdict="passed", evidence=evidence)
    )
    return versions.promote(tx, version, actor, reason, force=bool(reason))


def record_of(workspace: Workspace, version: Version) -> Document:
    record = json.loads(workspace.store.get(version.manifest))
    formats.require_readable("compiled_world", record.pop("format"))
    del record["files"]
    return record


def show(workspace: Workspace, version: Version) -> Document:
    """Describes a version. `trains_here` is whether this workspace can take it as its reference."""
    captured = CapturesResult.find(workspace, cycles.BASE)
    fits = captured.program == version.ref if captured else is_open(workspace) or workspace.world_name == version.name
    facts = {"passed": version.metrics["passed"], "trains_here": version.metrics["passed"] and fits}
    return models.show(workspace, version.ref) | record_of(workspace, version) | facts


def is_open(workspace: Workspace) -> bool:
    """Says whether the workspace can still take any world. A run may have begun since it was opened."""
    record = Record.read(workspace.path) or workspace.record
    return not has_begun(record.settings) and not inbox.imports(workspace)


def usable(workspace: Workspace, world_name: str) -> Version:
    """Returns the version to train on.

    A workspace that has begun keeps the version that it began with. Otherwise a bare name is the champion.
    """
    captured = CapturesResult.find(workspace, cycles.BASE)
    ref = captured.program if captured and captured.program and world_name == workspace.world_name else world_name
    if not (latest := models.aliased(workspace, ref.partition("@")[0], versions.LATEST)):
        raise NotFound(missing(ref))
    version = models.find(workspace, ref) if "@" in ref else models.aliased(workspace, ref, versions.CHAMPION) or latest
    _require_passed(version)
    return version


def missing(world_name: str) -> str:
    name = world_name.removeprefix(COMPILED).partition("@")[0]
    return f"This workspace has no compiled world {name!r}. Make it with `prowl compile --name {name} ...`."


def export(workspace: Workspace, version: Version, folder: Path) -> list[Path]:
    """Writes a version's files. `prowl compile --check` takes its world.py, edited or not, into any workspace."""
    record = record_of(workspace, version)
    files = {
        "world.py": record["trail"][record["best"]]["source"],
        "tests.py": record["tests"],
        "record.json": json.dumps({"name": version.ref, **record}, indent=2, ensure_ascii=False),
    }
    return write_export(folder, {name: text.encode() for name, text in files.items() if text})


def _require_passed(version: Version) -> None:
    if not version.metrics["passed"]:
        raise Refused(
            f"{version.ref} failed its checks, so it can't be used. `prowl models show {version.ref}` says how."
        )
