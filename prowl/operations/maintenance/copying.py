"""A workspace can be copied, whole, to any store and registry. A backup is a copy that needs no server."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from infra.errors import Damaged
from infra.files import write_atomically
from infra.registry import sqlite
from infra.registry.database import Database
from infra.registry.tables import (
    CaptureImport,
    Document,
    EpisodeBatch,
    Pruned,
    Row,
    StoredObject,
    TrainingState,
    Version,
)
from infra.store.base import Store, digest_of
from prowl import paths
from prowl.config.layers import has_begun
from prowl.config.reading import Settings
from prowl.errors import ProwlError
from prowl.execution import sources
from prowl.progress import Progress
from prowl.workspace import Record, Workspace, preparing

STANDALONE: Settings = {"store": {"url": "folder", "endpoint": None}, "registry": {"url": None}}
_NOTE = (
    "copied.json"  # the source's id, the copy's own, and digests of the rows and settings that it may hold while unused
)

Rows = dict[sql.Table, list[dict[str, Any]]]


def copy(
    source: Workspace, target: Path, storage: Settings, progress: Progress, tell: Callable[[str], None]
) -> Document:
    """The copy has its own id, and opens only once it is whole. A cycle may be running in the source.

    Copying to the same place again resumes, or brings the copy up to date, unless that has been used.
    """
    if extra := [key for key in storage if key not in STANDALONE]:
        raise ProwlError(f"A copy takes only store.* and registry.* settings, and not {extra[0]}.")
    note, rows = _note(source, target), _rows(source.registry)
    preparing.require_records(source)
    _ = source.store
    with ExitStack() as stack:
        record = _record(source, note["id"], storage, tell)
        stack.enter_context(preparing.locked(target))
        write_atomically(target / _NOTE, json.dumps(note).encode())
        made = Workspace(target, record, stack)
        if earlier := Record.read(target):
            rows = _on_top_of(_unused(Workspace(target, earlier, stack), made, note), rows, target)
        made.create_registry()
        _ = made.registry

        objects = rows[_table(StoredObject)]
        copied, damaged = _copy_objects(source.store, made.store, objects, progress)
        _copy_history(source.path / "dagster", target / "dagster")
        with suppress(FileNotFoundError):
            write_atomically(target / sources.FILE, (source.path / sources.FILE).read_bytes())

        marks = [_digest(rows), _settings_digest(record)]
        write_atomically(target / _NOTE, json.dumps(note | {"unused": note["unused"] + marks}).encode())
        with made.registry.transaction() as tx:
            for table, table_rows in rows.items():
                tx.session.execute(table.delete().where(table.c.workspace == record.id))
                if table_rows:
                    tx.session.execute(table.insert(), [row | {"workspace": record.id} for row in table_rows])
        record.write(target)
        write_atomically(target / _NOTE, json.dumps(note | {"unused": marks}).encode())
        counts = {"objects": len(objects), "copied": copied, "damaged": damaged}
        return {"workspace": str(target), "store": made.store_url, **counts}


def _copy_objects(source: Store, target: Store, objects: list[Document], progress: Progress) -> tuple[int, list[str]]:
    """Returns how many objects were copied, and the labels of those that are whole in neither store."""
    copied, damaged = 0, []
    for index, row in enumerate(objects):
        progress("Copying objects", index, len(objects))
        with suppress(Damaged):
            target.get(row["digest"])
            continue
        try:
            target.put(source.get(row["digest"]))
            copied += 1
        except Damaged:
            damaged.append(row["label"])
    return copied, damaged


def _note(source: Workspace, target: Path) -> Document:
    if target == source.path:
        raise ProwlError(f"{target} is the workspace itself. Name a new folder.")
    try:
        note = json.loads((target / _NOTE).read_bytes())
        if note["source"] == source.record.id:
            return note
    except (OSError, ValueError, KeyError, TypeError):
        if not target.exists() or (target.is_dir() and set(target.iterdir()) <= {paths.lock_path(target)}):
            return {"source": source.record.id, "id": Record.new_id(), "unused": []}
    raise ProwlError(f"{target} is neither empty nor an earlier copy of this workspace. Name a new folder.")


def _record(source: Workspace, own_id: str, storage: Settings, tell: Callable[[str], None]) -> Record:
    """Returns the copy's record. The world's settings stay unresolved, as they may name variables that aren't set."""
    settings = source.record.choices.updated(None, storage).settings or {}
    plain = replace(source.record.choices, settings={key: value for key, value in settings.items() if key != "world"})
    config, kept = plain.resolve(), plain.to_save(has_begun(settings))
    preparing.pass_on_password(config, kept.resolve(), tell)
    kind = preparing.store_kind(config.store.url, tell) if "url" in storage.get("store", {}) else source.record.store
    return replace(source.record, id=own_id, store=kind, settings=(kept.settings or {}) | {"world": settings["world"]})


def _unused(earlier: Workspace, made: Workspace, note: Document) -> Rows:
    places = ((workspace.store_url, workspace.plain_config.registry.url) for workspace in (earlier, made))
    if len(set(places)) > 1:
        raise ProwlError(f"{made.path} is a copy with another store or registry. Name a new folder.")
    rows = _rows(earlier.registry)
    if not {_digest(rows), _settings_digest(earlier.record)} <= set(note["unused"]):
        raise ProwlError(
            f"{made.path} has been used since it was copied, and that work would be lost. Name a new folder."
        )
    return rows


def _on_top_of(earlier: Rows, rows: Rows, target: Path) -> Rows:
    """Merges the source's rows into a copy's, which keeps the weights that the source has pruned since."""

    def keys(of: Rows, row: type[Row], *columns: str) -> set[tuple[Any, ...]]:
        return {tuple(record[name] for name in columns) for record in of[_table(row)]}

    for row, column in ((EpisodeBatch, "digest"), (Version, "manifest"), (CaptureImport, "manifest")):
        if keys(earlier, row, column) - keys(rows, row, column):
            raise ProwlError(f"{target} holds episodes or versions that this workspace has lost. Name a new folder.")
    whole = keys(earlier, Version, "name", "version") - keys(earlier, Pruned, "name", "version")
    objects = {record["digest"]: record for of in (earlier, rows) for record in of[_table(StoredObject)]}
    return rows | {
        _table(StoredObject): list(objects.values()),
        _table(Pruned): [record for record in rows[_table(Pruned)] if (record["name"], record["version"]) not in whole],
    }


def _rows(registry: Database) -> Rows:
    """Reads all rows but the checkpoints of unfinished stages, which a running cycle drops as it goes."""
    with registry.snapshot() as connection:
        return {
            table: [
                dict(row)
                for row in connection.execute(table.select().filter_by(workspace=registry.workspace)).mappings()
            ]
            for table in Row.metadata.sorted_tables
            if table is not _table(TrainingState)
        }


def _table(row: type[Row]) -> sql.Table:
    return Row.metadata.tables[row.__tablename__]


def _digest(rows: Rows) -> str:
    """Returns a digest that is the same in any database, and after a migration that adds tables or empty columns."""
    lines = (
        json.dumps(
            [
                table.name,
                {key: value for key, value in row.items() if value is not None} | {"workspace": 0, "created": 0},
            ],
            sort_keys=True,
        )
        for table in rows
        for row in rows[table]
    )
    return digest_of("".join(sorted(lines)).encode())


def _settings_digest(record: Record) -> str:
    return digest_of(json.dumps([record.preset, record.settings], sort_keys=True).encode())


def _copy_history(source: Path, target: Path) -> None:
    """Copies Dagster's runs and settings, but not its schedules, so that automation is off in the copy."""
    if (source / "dagster.yaml").exists() and not (target / "dagster.yaml").exists():
        write_atomically(target / "dagster.yaml", (source / "dagster.yaml").read_bytes(), private=True)
    for file in source.glob("history/**/*.db"):
        (copied := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite.connect(file, timeout=30)) as reading, closing(sqlite3.connect(copied)) as writing:
            reading.backup(writing)
