"""`prowl gc` frees space. It never removes real episodes, failure sets or the registry's records."""

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from pathlib import Path

from infra.errors import Busy, ServiceError, Unavailable
from infra.files import PARTIAL
from infra.locks import open_lock
from infra.registry.database import Transaction
from infra.registry.tables import Document, Pruned, StoredObject, TrainingState, Version
from infra.store.base import Store
from prowl import paths
from prowl.errors import ProwlError, is_out_of_space
from prowl.operations.maintenance import retention, unfinished
from prowl.operations.maintenance.verifying import registered
from prowl.workspace import Record, Workspace, cycles, open_workspace, preparing

KEEP_CYCLES = 10
_LOG_BYTES = 2**20


@dataclass(frozen=True)
class Removable:
    what: str
    bytes: int


@dataclass
class _Selection:
    """These are things to remove, with the registry's rows and the stored objects that they consist of."""

    items: list[Removable] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    rows_to_delete: list[StoredObject | TrainingState] = field(default_factory=list)
    rows_to_add: list[Pruned] = field(default_factory=list)


def gc_folder(path: Path, keep_cycles: int, *, apply: bool, only_copy: bool) -> Document:
    """Works like `gc`, and also in the folder of a killed fork, which holds no workspace yet."""
    if Record.read(path) or not unfinished.record_of(path):
        with open_workspace(path) as workspace:
            return gc(workspace, keep_cycles, apply=apply, only_copy=only_copy)
    with preparing.locked(path):
        return _report(_killed_fork(path, apply), apply)


def gc(
    workspace: Workspace, keep_cycles: int = KEEP_CYCLES, *, apply: bool = False, only_copy: bool = False
) -> Document:
    """Lists what nothing needs any more, and with `apply` removes it.

    Beside a running cycle it leaves unregistered objects alone, since a stage stores before it registers.
    What can go without a write to the registry goes first, which makes room on a full disk.
    """
    preparing.require_records(workspace)
    _require_sole_user(workspace, apply, only_copy)
    logs = list(_logs(workspace, apply))
    with ExitStack() as stack:
        try:
            stack.enter_context(preparing.locked(workspace.path))
            stack.enter_context(workspace.registry.exclusively())
            stack.enter_context(open_lock(paths.writers_lock_path(workspace.path), fcntl.LOCK_EX))
            idle = True
        except Busy:
            idle = False
        sizes, completed = workspace.store.sizes(), cycles.completed(workspace)
        last_old = completed - keep_cycles
        stored, unreadable = _unregistered(workspace, sizes, apply) if idle else ([], [])
        stored += _prune(workspace, partial(_old_weights, workspace.store, last_old), apply)
        left = _killed_fork(workspace.path, apply) if idle else []
        if idle:
            stored += _prune(workspace, partial(_old_checkpoints, sizes, completed), apply)
    runs, runs_skipped = list[Removable](), False
    try:
        runs.extend(_dagster_runs(workspace, last_old, apply))
    except Exception as error:  # Dagster needs some space even to read its history.
        if not (runs_skipped := is_out_of_space(error)):
            raise
    kept = sum(sizes.values()) - sum(item.bytes for item in stored)
    facts = {"running": not idle, "kept_bytes": kept, "unreadable": unreadable, "dagster_skipped": runs_skipped}
    return _report([*stored, *left, *runs, *logs], apply) | facts


def _report(found: list[Removable], apply: bool) -> Document:
    items = {"applied": apply, "items": [asdict(item) for item in found], "bytes": sum(item.bytes for item in found)}
    return items | {"running": False, "kept_bytes": 0, "unreadable": [], "dagster_skipped": False}


def _killed_fork(path: Path, apply: bool) -> list[Removable]:
    size = unfinished.discard(path, apply=apply)
    return [Removable("what a killed fork had copied", size)] if size else []


def _require_sole_user(workspace: Workspace, apply: bool, only_copy: bool) -> None:
    """Refuses a store that a copy of the folder uses, because that copy's objects aren't in this registry."""
    if workspace.record.store != "s3" or not (others := workspace.store.signatures() - {workspace.home}):
        return
    if not only_copy:
        raise ProwlError(
            f"The workspace at {', '.join(sorted(others))} has also used {workspace.store_url}. If it was moved here, "
            "add --only-copy. If both are in use, give this one a store of its own with `prowl copy`."
        )
    for home in others if apply else ():
        workspace.store.unsign(home)


def _unregistered(workspace: Workspace, sizes: dict[str, int], apply: bool) -> tuple[list[Removable], list[str]]:
    """Returns the unregistered objects that can go, and the digests of those that stay because they can't be read.

    Episodes stay too, since the registry may be one that was restored from an older dump.
    """
    removable, unreadable = [], []
    for digest in sorted(sizes.keys() - registered(workspace).keys()):
        try:
            if digest.startswith(PARTIAL) or not workspace.store.get(digest).startswith(b"PAR1"):
                removable.append(digest)
        except Unavailable:
            raise
        except ServiceError:
            unreadable.append(digest)
    for digest in removable if apply else ():
        workspace.store.delete(digest)
    return [Removable(f"unregistered object {digest}", sizes[digest]) for digest in removable], unreadable


def _prune(workspace: Workspace, select: Callable[[Transaction], _Selection], apply: bool) -> list[Removable]:
    """Commits the change to the registry before it deletes objects, so that a kill leaves no row without its object.

    On a full disk the registry can't commit until the objects are gone. After a kill there, the next `gc` finishes.
    """

    def attempt(*, objects_first: bool) -> list[Removable]:
        with workspace.registry.transaction() as tx:
            selection = select(tx)
            if not apply:
                return selection.items
            for digest in selection.digests if objects_first else ():
                workspace.store.delete(digest)
            for row in selection.rows_to_delete:
                tx.session.delete(row)
            for pruned in selection.rows_to_add:
                tx.add(pruned)
        for digest in () if objects_first else selection.digests:
            workspace.store.delete(digest)
        return selection.items

    try:
        return attempt(objects_first=False)
    except ServiceError as error:
        if not is_out_of_space(error):
            raise
    return attempt(objects_first=True)


def _old_checkpoints(sizes: dict[str, int], completed: int, tx: Transaction) -> _Selection:
    """Selects the checkpoints that killed stages left in cycles which have since been completed."""
    states = tx.all(TrainingState)
    old = [state for state in states if state.cycle < completed]
    digests = {state.digest for state in old} - {state.digest for state in states if state.cycle >= completed}
    items = [Removable(f"a checkpoint of the {state.name}", sizes.get(state.digest, 0)) for state in old]
    return _Selection(items, sorted(digests), [*old])


def _old_weights(store: Store, last_old: int, tx: Transaction) -> _Selection:
    """Selects the files of the versions that nothing needs, apart from files that another version shares."""

    @cache
    def files(manifest: str) -> set[str]:
        return set(json.loads(store.get(manifest))["files"].values())

    staying, going = _split_versions(tx, last_old)
    selection, shared = _Selection(), {digest for version in staying for digest in files(version.manifest)}
    for version in going:
        rows = [row for digest in files(version.manifest) - shared for row in tx.all(StoredObject, digest=digest)]
        shared |= files(version.manifest)
        selection.items.append(Removable(f"the weights of {version.ref}", sum(row.size for row in rows)))
        selection.digests += [row.digest for row in rows]
        selection.rows_to_delete += rows
        selection.rows_to_add.append(Pruned(name=version.name, version=version.version))
    return selection


def _split_versions(tx: Transaction, last_old: int) -> tuple[list[Version], list[Version]]:
    """Splits the versions that still have weights into those that keep them and those that don't."""
    pruned, needed = {(row.name, row.version) for row in tx.all(Pruned)}, retention.needed(tx, last_old)
    whole = {key: row for row in tx.all(Version) if (key := (row.name, row.version)) not in pruned}
    return [row for key, row in whole.items() if key in needed], [
        row for key, row in whole.items() if key not in needed
    ]


def _dagster_runs(workspace: Workspace, last_old: int, apply: bool) -> Iterator[Removable]:
    """Yields the finished runs of old cycles, apart from those that made a version which keeps its weights."""
    home = workspace.path / "dagster"
    if last_old < 1 or not (home / "history").exists():
        return
    import dagster

    with workspace.registry.transaction() as tx:
        kept = {version.lineage.get("dagster_run") for version in _split_versions(tx, last_old)[0]}
    with dagster.DagsterInstance.from_config(str(home)) as instance:
        for run in instance.get_runs():
            cycle = run.tags.get("prowl/cycle", "")
            if run.is_finished and cycle.isdecimal() and int(cycle) <= last_old and run.run_id not in kept:
                pattern = f"history/runs/{run.run_id}.db*"
                size = sum(file.stat().st_size for file in home.glob(pattern))
                if apply:
                    instance.delete_run(run.run_id)
                    for file in home.glob(pattern):
                        file.unlink()
                yield Removable(f"Dagster's record of a run of cycle {cycle}", size)


def _logs(workspace: Workspace, apply: bool) -> Iterator[Removable]:
    for log in (*workspace.path.glob("logs/*.log"), *workspace.path.glob("minio/*.log")):
        if (excess := log.stat().st_size - _LOG_BYTES) > 0:
            yield Removable(f"the start of {log.relative_to(workspace.path)}", excess)
            if apply:
                with log.open("r+b") as file:  # The file stays the same one, as a run may be appending to it.
                    file.seek(excess)
                    tail = file.read()
                    file.seek(0)
                    file.truncate()  # Some file systems need free space even to overwrite.
                    file.write(tail)
