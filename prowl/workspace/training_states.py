"""The store keeps the last two checkpoints of each training until its stage ends."""

import hashlib
import logging

from infra.errors import Damaged
from infra.registry.tables import TrainingState
from prowl.progress import Tell
from prowl.workspace import Workspace
from world_model import formats
from world_model.training.resuming import Checkpointer

_KEPT = 2
_LOG = logging.getLogger(__name__)


class TrainingStates:
    def __init__(self, workspace: Workspace, tell: Tell | None = None) -> None:
        self._workspace, self._log = workspace, tell or _LOG.info
        self._used: set[str] = set()

    def checkpointer(self, cycle: int, what: str, *identity: object) -> Checkpointer:
        """Returns a training's last checkpoint, and the means to save more.

        `identity` is all that must be the same for a checkpoint to be of use: bytes, or values with a fixed repr.
        """
        name, hashed = f"{what} of {f'cycle {cycle}' if cycle else 'the base'}", hashlib.sha256()
        for part in (formats.current("training_state"), *identity):
            hashed.update(part if isinstance(part, bytes) else repr(part).encode())
        job = hashed.hexdigest()
        self._used.add(name)

        def save(data: bytes) -> None:
            digest, rows = self._workspace.store.put(data), self._rows(name)
            sequence = rows[-1].sequence + 1 if rows else 1
            with self._workspace.registry.transaction() as tx:
                tx.add(TrainingState(name=name, sequence=sequence, cycle=cycle, job=job, digest=digest))
            drop(self._workspace, self._rows(name)[:-_KEPT])

        return Checkpointer(self._last(name, job), self._workspace.plain_config.recovery.checkpoint_s, save)

    def release(self) -> None:
        """Deletes the checkpoints of the trainings that this object has served."""
        while self._used:
            drop(self._workspace, self._rows(self._used.pop()))

    def _last(self, name: str, job: str) -> bytes | None:
        rows = self._rows(name)
        for row in (row for row in reversed(rows) if row.job == job):
            try:
                data = self._workspace.store.get(row.digest)
            except Damaged as error:
                self._log(f"A checkpoint of the {name} is damaged, and is passed over: {error}")
                continue
            self._log(f"Resuming the {name} from its checkpoint.")
            return data
        if rows:
            self._log(f"The {name} starts over: it has no whole checkpoint with these settings and this data.")
        return None

    def _rows(self, name: str) -> list[TrainingState]:
        with self._workspace.registry.transaction() as tx:
            return tx.all(TrainingState, name=name)


def drop(workspace: Workspace, rows: list[TrainingState]) -> None:
    for row in rows:
        with workspace.registry.transaction() as tx:
            for stored in tx.all(TrainingState, name=row.name, sequence=row.sequence):
                tx.session.delete(stored)
            shared = tx.count(TrainingState, digest=row.digest)
        if not shared:
            workspace.store.delete(row.digest)
