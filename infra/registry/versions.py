"""Model versions, their aliases, and the only two ways to move `champion`."""

import re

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
    row = tx.one(Alias, name=name, alias=alias)
    return row.version if row else None


def resolve(tx: Transaction, ref: str) -> Version:
    name, _, tag = ref.strip().partition("@")
    if not name or not tag:
        raise NotFound(f"{ref!r} isn't a REF. Write NAME@vN or NAME@ALIAS, as in world_model@champion.")
    versions = _versions(tx, name)
    number = int(tag[1:]) if re.fullmatch(r"v\d{1,9}", tag) else aliased(tx, name, tag)
    if number is None or not 1 <= number <= len(versions):
        aliases = ", ".join(each.alias for each in tx.all(Alias, name=name))
        raise NotFound(f"There is no {ref}. {name} has v1 to v{len(versions)}, and the aliases {aliases}.")
    return versions[number - 1]


def record_judgement(tx: Transaction, judgement: Judgement) -> None:
    """Replaces any earlier judgement of the same two versions."""
    earlier = tx.one(Judgement, name=judgement.name, version=judgement.version, against=judgement.against) or tx.add(
        judgement
    )
    earlier.verdict, earlier.evidence = judgement.verdict, judgement.evidence


def withdrawn(tx: Transaction, name: str) -> set[int]:
    """Versions that were rolled back, and not promoted again."""
    found: set[int] = set()
    for entry in tx.all(LogEntry, name=name):
        found.discard(entry.version)
        if entry.action == "rollback" and entry.previous:
            found.add(entry.previous)
    return found


def promote(tx: Transaction, candidate: Version, actor: str, reason: str = "", *, force: bool = False) -> LogEntry:
    """Without `force`, the candidate must have passed the rules against the present champion."""
    name = candidate.name
    log = tx.all(LogEntry, name=name)
    champion = log[-1].version if log else None
    if champion == candidate.version:
        raise Refused(f"{candidate.ref} is already the champion.")
    if force and not reason.strip():
        raise Refused("Overriding the promotion rules needs a reason: add --reason TEXT.")
    judgement = tx.one(Judgement, name=name, version=candidate.version, against=champion or 0)
    objection = None
    if candidate.version in withdrawn(tx, name):
        objection = "was withdrawn by a rollback"
    elif judgement is None:
        objection = f"hasn't been judged against the champion, v{champion}"
    elif judgement.verdict != "passed":
        objection = f"didn't pass the rules against v{champion} ({judgement.verdict}: {judgement.evidence['summary']})"
    if objection and not force:
        raise Refused(f"{candidate.ref} {objection}. To override, force it with a reason (--force --reason TEXT).")
    return _crown(tx, name, log, "force" if objection else "promote", candidate.version, actor, reason)


def roll_back(tx: Transaction, name: str, actor: str, reason: str = "") -> LogEntry:
    """Withdraws the champion and restores the one before it. Training continues from that one."""
    _versions(tx, name)
    log = tx.all(LogEntry, name=name)
    if len(past := reigns(log)) < 2:
        raise Refused(f"{name} has no earlier champion to roll back to.")
    _point(tx, name, LATEST, past[-2])
    return _crown(tx, name, log, "rollback", past[-2], actor, reason)


def reigns(log: list[LogEntry]) -> list[int]:
    """The champion last, and before it those that rollbacks would restore."""
    found: list[int] = []
    for entry in log:
        found = found[:-1] if entry.action == "rollback" else [*found, entry.version]
    return found


def require_weights(tx: Transaction, name: str, version: int) -> None:
    if tx.one(Pruned, name=name, version=version):
        raise Refused(f"`prowl gc` has removed the weights of {name}@v{version}. An earlier backup may have them.")


def _versions(tx: Transaction, name: str) -> list[Version]:
    if versions := tx.all(Version, name=name):
        return versions
    names = sorted({each.name for each in tx.all(Alias)})
    raise NotFound(
        f"There is no model {name!r}. " + (f"Models: {', '.join(names)}." if names else "None has been trained yet.")
    )


def _crown(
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
