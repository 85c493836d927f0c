"""Model versions, their aliases, and the only two ways to move `champion`."""

import re

import sqlalchemy as sql

from infra.errors import NotFound, Refused
from infra.registry.database import Transaction
from infra.registry.tables import Alias, Document, Judgement, LogEntry, Pruned, Version

LATEST, CHAMPION = "latest", "champion"


def register(
    tx: Transaction, name: str, cycle: int, digest: str, manifest: str, metrics: Document, lineage: Document
) -> Version:
    """The new version becomes `latest`, unless a rollback has moved that away from its parent meanwhile."""
    number = tx.count(Version, name=name) + 1
    row = Version(
        name=name, version=number, cycle=cycle, digest=digest, manifest=manifest, metrics=metrics, lineage=lineage
    )
    latest = aliased(tx, name, LATEST)
    if lineage.get("parent", latest) == latest:
        _point(tx, name, LATEST, number)
    return tx.add(row)


def aliased(tx: Transaction, name: str, alias: str) -> int | None:
    """Returns the number of the version that has the alias, if any has."""
    row = tx.one(Alias, name=name, alias=alias)
    return row.version if row else None


def ancestry(tx: Transaction, name: str, alias: str) -> set[int]:
    """Returns the version that has the alias, and every version that it was trained from."""
    query = sql.select(Version.version, Version.lineage["parent"].as_integer().label("parent"))
    rows = tx.session.execute(query.filter_by(workspace=tx.workspace, name=name))
    parents = {row.version: row.parent for row in rows}
    found, number = set(), aliased(tx, name, alias)
    while number and number not in found:
        found.add(number)
        number = parents.get(number)
    return found


def resolve(tx: Transaction, ref: str) -> Version:
    """Finds the version that NAME@vN or NAME@ALIAS names."""
    name, _, tag = ref.strip().partition("@")
    if not name or not tag:
        raise NotFound(f"{ref!r} isn't a REF. Write NAME@vN or NAME@ALIAS, as in world_model@champion.")
    versions = _versions(tx, name)
    number = int(tag[1:]) if re.fullmatch(r"v\d{1,9}", tag) else aliased(tx, name, tag)
    if number is None or not 1 <= number <= len(versions):
        aliases = ", ".join(row.alias for row in tx.all(Alias, name=name))
        raise NotFound(f"There is no {ref}. {name} has v1 to v{len(versions)}, and the aliases {aliases}.")
    return versions[number - 1]


def record_judgement(tx: Transaction, judgement: Judgement) -> None:
    """Replaces any earlier judgement of the same two versions."""
    earlier = tx.one(Judgement, name=judgement.name, version=judgement.version, against=judgement.against) or tx.add(
        judgement
    )
    earlier.verdict, earlier.evidence = judgement.verdict, judgement.evidence


def withdrawn(tx: Transaction, name: str) -> set[int]:
    """Returns the versions that were rolled back, and not promoted again."""
    found: set[int] = set()
    for entry in tx.all(LogEntry, name=name):
        found.discard(entry.version)
        if entry.action == "rollback" and entry.previous:
            found.add(entry.previous)
    return found


def promote(tx: Transaction, candidate: Version, actor: str, reason: str = "", *, force: bool = False) -> LogEntry:
    """Makes the candidate the champion. Without `force`, it must have passed the rules against the present one.

    Training continues from the candidate, unless `latest` already descends from it.
    """
    name = candidate.name
    log = tx.all(LogEntry, name=name)
    champion = log[-1].version if log else None
    if champion == candidate.version:
        raise Refused(f"{candidate.ref} is already the champion.")
    if force and not reason.strip():
        raise Refused("Overriding the promotion rules needs a reason.", overridable=True)
    judgement = tx.one(Judgement, name=name, version=candidate.version, against=champion or 0)
    objection = None
    if candidate.version in withdrawn(tx, name):
        objection = "was withdrawn by a rollback"
    elif judgement is None:
        objection = f"hasn't been judged against the champion, v{champion}"
    elif judgement.verdict != "passed":
        objection = f"didn't pass the rules against v{champion} ({judgement.verdict}: {judgement.evidence['summary']})"
    if objection and not force:
        raise Refused(f"{candidate.ref} {objection}.", overridable=True)
    if candidate.version not in ancestry(tx, name, LATEST):
        _point(tx, name, LATEST, candidate.version)
    return _set_champion(tx, name, log, "force" if objection else "promote", candidate.version, actor, reason)


def roll_back(tx: Transaction, name: str, actor: str, reason: str = "") -> LogEntry:
    """Withdraws the champion and restores the one before it. Training continues from that one."""
    _versions(tx, name)
    log = tx.all(LogEntry, name=name)
    if len(past := champion_history(log)) < 2:
        raise Refused(f"{name} has no earlier champion to roll back to.")
    _point(tx, name, LATEST, past[-2])
    return _set_champion(tx, name, log, "rollback", past[-2], actor, reason)


def champion_history(log: list[LogEntry]) -> list[int]:
    """Returns the versions that rollbacks would restore, oldest first, and then the champion."""
    found: list[int] = []
    for entry in log:
        found = found[:-1] if entry.action == "rollback" else [*found, entry.version]
    return found


def require_weights(tx: Transaction, name: str, version: int) -> None:
    """Refuses a version whose weights have been pruned."""
    if tx.one(Pruned, name=name, version=version):
        raise Refused(f"`prowl gc` has removed the weights of {name}@v{version}. An earlier backup may have them.")


def _versions(tx: Transaction, name: str) -> list[Version]:
    if versions := tx.all(Version, name=name):
        return versions
    names = sorted({row.name for row in tx.all(Alias)})
    raise NotFound(
        f"There is no model {name!r}. " + (f"Models: {', '.join(names)}." if names else "None has been trained yet.")
    )


def _set_champion(
    tx: Transaction, name: str, log: list[LogEntry], action: str, version: int, actor: str, reason: str
) -> LogEntry:
    require_weights(tx, name, version)
    previous = log[-1].version if log else None
    entry = LogEntry(
        name=name, sequence=len(log) + 1, action=action, version=version, previous=previous, actor=actor, reason=reason
    )
    tx.add(entry)
    _point(tx, name, CHAMPION, version)
    return entry


def _point(tx: Transaction, name: str, alias: str, version: int) -> None:
    row = tx.one(Alias, name=name, alias=alias) or tx.add(Alias(name=name, alias=alias, version=version))
    row.version = version
