"""The registry has a row for each failure, with its measured status and what people have marked on it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import sqlalchemy as sql

from infra.errors import NotFound, Refused
from infra.registry.database import Transaction
from infra.registry.tables import Document, FailureCase
from prowl.errors import ProwlError
from prowl.mining.confirmed import statuses
from prowl.workspace import Workspace

MAX_NOTE, PAGE_SIZE = 2000, 25
_MAP_POINTS, _RESCORED_IN_TURN = 1000, 256

_SHOWN_STATUS = sql.case((FailureCase.dismissed, sql.literal_column("'dismissed'")), else_=FailureCase.status)

Sort = Literal["regret", "latest_regret", "episode", "cycle", "kind", "finder", "status", "diverged_at"]


@dataclass(frozen=True)
class Filter:
    """A filter chooses failures. A field that is None matches all of them."""

    cycle: int | None = None
    finder: str | None = None
    kind: str | None = None
    status: str | None = None  # or "pinned" or "dismissed"

    def clauses(self, workspace: str, ignoring: str = "") -> list[Any]:
        chosen = {key: value for key, value in asdict(self).items() if value is not None and key != ignoring}
        if chosen.get("status") in ("pinned", "dismissed"):
            chosen[chosen.pop("status")] = True
        elif "status" in chosen:
            chosen["dismissed"] = False
        return [getattr(FailureCase, key) == value for key, value in {"workspace": workspace, **chosen}.items()]


def search(
    workspace: Workspace, chosen: Filter, sort: Sort = "regret", descending: bool = True, page: int = 1
) -> Document:
    """Returns one page of failures, the counts for each value of each filter, and the places of the worst."""
    column, where = getattr(FailureCase, sort), chosen.clauses(workspace.record.id)
    with workspace.registry.transaction() as tx:

        def counts(name: str) -> list[tuple[Any, int]]:
            value = _SHOWN_STATUS if name == "status" else getattr(FailureCase, name)
            query = (
                sql.select(value, sql.func.count()).where(*chosen.clauses(tx.workspace, ignoring=name)).group_by(value)
            )
            return [(option, count) for option, count in tx.session.execute(query.order_by(value))]

        order = (column.desc(), FailureCase.episode.desc()) if descending else (column, FailureCase.episode)
        rows = sql.select(FailureCase).where(*where).order_by(*order).limit(PAGE_SIZE).offset((page - 1) * PAGE_SIZE)
        places = sql.select(FailureCase.episode, FailureCase.x, FailureCase.y, FailureCase.kind).where(
            *where, FailureCase.x.is_not(None)
        )
        return {
            "total": tx.session.scalar(sql.select(sql.func.count()).select_from(FailureCase).where(*where)),
            "page_size": PAGE_SIZE,
            "rows": _with_champion(tx, tx.session.scalars(rows).all()),
            "counts": {name: counts(name) for name in asdict(chosen)},
            "places": [
                tuple(place)
                for place in tx.session.execute(places.order_by(FailureCase.regret.desc()).limit(_MAP_POINTS))
            ],
        }


def document(case: FailureCase) -> Document:
    return {
        table_column.name: getattr(case, table_column.name)
        for table_column in FailureCase.__table__.columns
        if table_column.name not in ("workspace", "created")
    }


def show(workspace: Workspace, episode: int) -> Document:
    """Returns one failure in the form that `search` lists it."""
    with workspace.registry.transaction() as tx:
        return _with_champion(tx, [_case(tx, episode)])[0]


def of_cycle(workspace: Workspace, cycle: int) -> dict[int, FailureCase]:
    """Returns the failures that a cycle mined, by episode."""
    with workspace.registry.transaction() as tx:
        return {case.episode: case for case in tx.all(FailureCase, cycle=cycle)}


def find(workspace: Workspace, episode: int) -> FailureCase:
    with workspace.registry.transaction() as tx:
        return _case(tx, episode)


def mark(
    workspace: Workspace,
    episode: int,
    *,
    pinned: bool | None = None,
    dismissed: bool | None = None,
    note: str | None = None,
    seen: Mapping[str, Any] | None = None,
) -> Document:
    """Changes the marks that are given, and leaves the others as they are.

    A pinned failure is checked by every later promotion. A dismissed one is left out of training. `seen` holds the
    marks as the caller last read them. Replacing a mark that someone else has changed since then is refused.
    """
    if note is not None:
        if len(note) > MAX_NOTE or "\0" in note:
            raise ProwlError(f"A note is text of at most {MAX_NOTE:,} characters.")
        note = note.encode(errors="replace").decode()
    with workspace.registry.transaction() as tx:
        case = _case(tx, episode)
        tx.session.refresh(case, with_for_update=True)
        for name, value in {"pinned": pinned, "dismissed": dismissed, "note": note}.items():
            if value is None:
                continue
            if seen and name in seen and getattr(case, name) not in (seen[name], value):
                what = "its note" if name == "note" else f"whether it is {name}"
                raise Refused(f"Nothing was saved, because someone else has just changed {what}. Look again first.")
            setattr(case, name, value)
        if case.pinned and case.dismissed:
            raise ProwlError("A failure can't be both pinned and dismissed.")
        if case.dismissed and not case.note.strip():
            raise ProwlError("Say in the note why this failure is dismissed.")
        return document(case)


def marked(workspace: Workspace, mark_name: Literal["pinned", "dismissed"]) -> dict[int, FailureCase]:
    with workspace.registry.transaction() as tx:
        return {case.episode: case for case in tx.all(FailureCase, **{mark_name: True})}


def episodes(workspace: Workspace) -> set[int]:
    with workspace.registry.transaction() as tx:
        return set(tx.session.scalars(sql.select(FailureCase.episode).filter_by(workspace=tx.workspace)))


def due_for_rescoring(workspace: Workspace, cycle: int, in_turn: int = _RESCORED_IN_TURN) -> set[int]:
    """Returns this cycle's failures, the pinned ones, and `in_turn` of those that have gone longest unscored.

    That number is fixed so that cycles don't slow down as failures pile up.
    """
    episodes = sql.select(FailureCase.episode).filter_by(workspace=workspace.record.id)
    with workspace.registry.transaction() as tx:
        always = tx.session.scalars(episodes.where(FailureCase.pinned | (FailureCase.cycle == cycle))).all()
        stalest = episodes.order_by(FailureCase.scored_by, FailureCase.episode).limit(in_turn)
        return {*always, *tx.session.scalars(stalest)}


def record_scores(tx: Transaction, version: int, regrets: Mapping[int, float]) -> None:
    """Stores a version's regrets, and updates the failures' statuses from them."""
    statuses.record(tx, version, regrets)


def _with_champion(tx: Transaction, found: Sequence[FailureCase]) -> list[Document]:
    fixed = statuses.fixed_in_champion(tx, found)
    return [document(case) | {"fixed_in_champion": case.episode in fixed} for case in found]


def _case(tx: Transaction, episode: int) -> FailureCase:
    case = tx.one(FailureCase, episode=episode) if 0 <= episode < 2**63 else None
    if case is None:
        raise NotFound(f"Episode {episode} isn't a failure.")
    return case
