"""Checkpoints from inside a stage, in the store. The last two of each training are kept until the stage ends."""

import hashlib
from collections.abc import Callable

from infra.errors import Damaged
from infra.registry.tables import TrainingState
from prowl.workspace import Workspace
from world_model import formats
from world_model.resuming import Keeper

_KEPT = 2


class TrainingStates:
    def __init__(self, workspace: Workspace, tell: Callable[[str], None]) -> None:
        self._workspace, self._tell = workspace, tell
        self._used: set[str] = set()

    def keeper(self, cycle: int, what: str, *identity: object) -> Keeper:
        """`identity` is all that must be the same for a checkpoint to be of use: bytes, or values with a fixed repr."""
        name, hashed = f"{what} of {f'cycle {cycle}' if cycle else 'the base'}", hashlib.sha256()
        for each in (formats.current("training_state"), *identity):
            hashed.update(each if isinstance(each, bytes) else repr(each).encode())
        job = hashed.hexdigest()
        self._used.add(name)

        def save(data: bytes) -> None:
            digest, rows = self._workspace.store.put(data), self._rows(name)
            sequence = rows[-1].sequence + 1 if rows else 1
            with self._workspace.registry.transaction() as tx:
                tx.add(TrainingState(name=name, sequence=sequence, cycle=cycle, job=job, digest=digest))
            drop(self._workspace, self._rows(name)[:-_KEPT])

        return Keeper(self._last(name, job), self._workspace.plain_config.recovery.checkpoint_s, save)

    def release(self) -> None:
        while self._used:
            drop(self._workspace, self._rows(self._used.pop()))

    def _last(self, name: str, job: str) -> bytes | None:
        rows = self._rows(name)
        for row in (each for each in reversed(rows) if each.job == job):
            try:
                data = self._workspace.store.get(row.digest)
            except Damaged as error:
                self._tell(f"A checkpoint of the {name} is damaged, and is passed over: {error}")
                continue
            self._tell(f"Resuming the {name} from its checkpoint.")
            return data
        if rows:
            self._tell(f"The {name} starts over: it has no whole checkpoint with these settings and this data.")
        return None

    def _rows(self, name: str) -> list[TrainingState]:
        with self._workspace.registry.transaction() as tx:
            return tx.all(TrainingState, name=name)


def drop(workspace: Workspace, rows: list[TrainingState]) -> None:
    for row in rows:
        with workspace.registry.transaction() as tx:
            for each in tx.all(TrainingState, name=row.name, sequence=row.sequence):
                tx.session.delete(each)
            shared = tx.count(TrainingState, digest=row.digest)
        if not shared:
            workspace.store.delete(row.digest)
