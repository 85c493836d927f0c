"""A report is a few imagined seconds of live play that looked wrong to someone. The next cycle replays it."""

import fcntl

import sqlalchemy as sql

from infra.locks import open_lock
from infra.registry.database import Transaction
from infra.registry.tables import Document, Report
from prowl.errors import ProwlError
from prowl.paths import writers_lock_path
from prowl.workspace import Workspace
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode, episodes_to_parquet

WAITING, CONFIRMED, AGREED, UNREPRODUCIBLE = "waiting", "confirmed", "agreed", "unreproducible"
INCONCLUSIVE = "inconclusive"
MEANINGS = {
    WAITING: "The next cycle replays it in the reference.",
    CONFIRMED: "The reference went otherwise, so it is a failure.",
    AGREED: "The latest model predicts its replay right. It is kept as ordinary data.",
    INCONCLUSIVE: "The replay didn't follow it to its end, and showed no failure. It is kept as ordinary data.",
    UNREPRODUCIBLE: "The reference can't reproduce that state, so it can't be checked.",
}
MAX_WAITING = 200
_LISTED = 20


def submit(workspace: Workspace, imagined: Episode, seat: str, world_model: int, *, replayable: bool) -> Document:
    """Stores a report, and returns it as `listing` would."""
    with workspace.registry.transaction() as tx:
        if tx.count(Report, state=WAITING) >= MAX_WAITING:
            raise ProwlError(f"{MAX_WAITING} reports are waiting already. Run a cycle to replay them.")
    draft = StagedWrites(workspace)
    state = WAITING if replayable else UNREPRODUCIBLE
    row = Report(id=0, seat=seat, world_model=world_model, steps=len(imagined), digest="", state=state)

    def add(tx: Transaction) -> None:
        row.id = tx.count(Report) + 1
        tx.add(row)

    draft.on_commit(add)
    with open_lock(writers_lock_path(workspace.path), fcntl.LOCK_SH):
        row.digest = draft.put(episodes_to_parquet([imagined]), "a report from live play")
        draft.commit()
    return _document(row)


def listing(workspace: Workspace) -> list[Document]:
    """Returns the newest reports, newest first."""
    query = sql.select(Report).filter_by(workspace=workspace.record.id).order_by(Report.id.desc()).limit(_LISTED)
    with workspace.registry.transaction() as tx:
        return [_document(row) for row in tx.session.scalars(query)]


def _document(row: Report) -> Document:
    fields = {key: getattr(row, key) for key in ("id", "seat", "world_model", "steps", "state", "cycle", "episode")}
    return fields | {"meaning": MEANINGS[row.state]}
