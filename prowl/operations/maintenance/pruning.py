"""`prowl gc`. Real episodes, failure sets and the registry's records are never removed."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache

from infra.errors import Busy, Damaged
from infra.locks import open_lock
from infra.registry.tables import Document, Pruned, StoredObject, TrainingState, Version
from prowl import paths
from prowl.errors import ProwlError
from prowl.operations.maintenance import retention
from prowl.operations.maintenance.verifying import registered
from prowl.workspace import Workspace, cycles, preparing, training_states

KEEP_CYCLES = 10
_LOG_BYTES = 2**20


@dataclass(frozen=True)
class Litter:
    what: str
    bytes: int


def gc(
    workspace: Workspace, keep_cycles: int = KEEP_CYCLES, *, apply: bool = False, only_copy: bool = False
) -> Document:
    """Beside a running cycle it leaves unregistered objects alone, since a stage stores before it registers."""
    preparing.require_records(workspace)
    _require_sole_user(workspace, apply, only_copy)
    with ExitStack() as stack:
        try:
            stack.enter_context(preparing.locked(workspace.path))
            stack.enter_context(workspace.registry.exclusively())
            stack.enter_context(open_lock(paths.writers_lock_path(workspace.path), fcntl.LOCK_EX))
            idle = True
        except Busy:
            idle = False
        sizes, old = workspace.store.sizes(), cycles.completed(workspace) - keep_cycles
        stored = [*(_leftovers(workspace, sizes, apply) if idle else ())]
        versions, runs = _old_weights(workspace, old, apply)
    stored += versions
    found = [*stored, *_dagster_runs(workspace, old, runs, apply), *_logs(workspace, apply)]
    return {
        "applied": apply,
        "running": not idle,
        "items": [asdict(each) for each in found],
        "bytes": sum(each.bytes for each in found),
        "kept_bytes": sum(sizes.values()) - sum(each.bytes for each in stored),
    }


def _require_sole_user(workspace: Workspace, apply: bool, only_copy: bool) -> None:
    """A copy of the folder has its own registry, and each would take the other's objects for litter."""
    if workspace.record.store != "s3" or not (others := workspace.store.signatures() - {workspace.home}):
        return
    if not only_copy:
        raise ProwlError(
            f"The workspace at {', '.join(sorted(others))} has also used {workspace.store_url}. If it was moved here, "
            "add --only-copy. If both are in use, give this one a store of its own with `prowl copy`."
        )
    for each in others if apply else ():
        workspace.store.unsign(each)


def _leftovers(workspace: Workspace, sizes: dict[str, int], apply: bool) -> Iterator[Litter]:
    known, done = registered(workspace), cycles.completed(workspace)
    with workspace.registry.transaction() as tx:
        stale = [each for each in tx.all(TrainingState) if each.cycle < done]
    yield from (Litter(known[each.digest], sizes.get(each.digest, 0)) for each in stale)
    orphans = [each for each in sorted(sizes.keys() - known.keys()) if not _is_parquet(workspace, each)]
    yield from (Litter(f"unregistered object {each}", sizes[each]) for each in orphans)
    if apply:
        training_states.drop(workspace, stale)
        for each in orphans:
            workspace.store.delete(each)


def _is_parquet(workspace: Workspace, digest: str) -> bool:
    """Episodes are kept even if unregistered, since the registry may be one that was restored from an older dump."""
    try:
        return workspace.store.get(digest).startswith(b"PAR1")
    except Damaged:
        return False


def _old_weights(workspace: Workspace, old: int, apply: bool) -> tuple[list[Litter], set[str]]:
    """Also the Dagster runs that made the versions which stay."""

    @cache
    def files(manifest: str) -> set[str]:
        return set(json.loads(workspace.store.get(manifest))["files"].values())

    found, digests = [], []
    with workspace.registry.transaction() as tx:
        gone, needed = {(each.name, each.version) for each in tx.all(Pruned)}, retention.needed(tx, old)
        whole = [each for each in tx.all(Version) if (each.name, each.version) not in gone]
        staying = [each for each in whole if (each.name, each.version) in needed]
        shared = {digest for each in staying for digest in files(each.manifest)}
        for version in (each for each in whole if (each.name, each.version) not in needed):
            rows = [row for each in files(version.manifest) - shared for row in tx.all(StoredObject, digest=each)]
            shared |= files(version.manifest)
            found.append(Litter(f"the weights of {version.ref}", sum(each.size for each in rows)))
            if apply:
                tx.add(Pruned(name=version.name, version=version.version))
                digests += [each.digest for each in rows]
                for row in rows:
                    tx.session.delete(row)
    for digest in digests:  # only now, so that a kill leaves litter and not damage
        workspace.store.delete(digest)
    return found, {each.lineage.get("dagster_run") or "" for each in staying}


def _dagster_runs(workspace: Workspace, old: int, kept: set[str], apply: bool) -> Iterator[Litter]:
    home = workspace.path / "dagster"
    if old < 1 or not (home / "history").exists():
        return
    import dagster

    with dagster.DagsterInstance.from_config(str(home)) as instance:
        for run in instance.get_runs():
            cycle = run.tags.get("prowl/cycle", "")
            if run.is_finished and cycle.isdecimal() and int(cycle) <= old and run.run_id not in kept:
                files = list((home / "history" / "runs").glob(f"{run.run_id}.db*"))
                yield Litter(f"Dagster's record of a run of cycle {cycle}", sum(each.stat().st_size for each in files))
                if apply:
                    instance.delete_run(run.run_id)
                    for file in (home / "history" / "runs").glob(f"{run.run_id}.db*"):
                        file.unlink()


def _logs(workspace: Workspace, apply: bool) -> Iterator[Litter]:
    for log in (*workspace.path.glob("logs/*.log"), *workspace.path.glob("minio/*.log")):
        if (excess := log.stat().st_size - _LOG_BYTES) > 0:
            yield Litter(f"the start of {log.relative_to(workspace.path)}", excess)
            if apply:
                with log.open("r+b") as file:  # in place, as a run may be appending to it
                    file.seek(excess)
                    tail = file.read()
                    file.seek(0)
                    file.write(tail)
                    file.truncate()
