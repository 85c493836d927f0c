"""These rules say which versions must keep their weights."""

from collections.abc import Iterable

from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import Alias, Cycle, FailureCase, LogEntry, Version
from prowl.config.schema import COMPILED
from prowl.workspace import cycles
from prowl.workspace.models import AGENTS, WORLD_MODEL

ROLLBACKS = 3
Key = tuple[str, int]


def needed(tx: Transaction, after_cycle: int) -> set[Key]:
    """Returns the first and recent versions, and those that an alias, a rollback, a pin or the open cycle names.

    The lineage of each is included.
    """
    rows = {(row.name, row.version): row for row in tx.all(Version)}
    named = {key for key, row in rows.items() if row.version == 1 or row.cycle > after_cycle}
    named |= {key for key in rows if key[0].startswith(COMPILED)}  # a few kilobytes, and perhaps the reference
    named |= {(row.name, row.version) for row in tx.all(Alias)}
    for name in {name for name, _ in rows}:
        champions = versions.champion_history(tx.all(LogEntry, name=name))
        named |= {(name, number) for number in champions[-ROLLBACKS - 1 :]}
    pinned = {case.cycle for case in tx.all(FailureCase, pinned=True)}
    for cycle in tx.all(Cycle):
        if cycle.state == cycles.OPEN:
            named |= {*cycle.plan["parents"].items(), *cycle.plan["champions"].items()}
        elif cycle.id in pinned:  # its failures are those of the world that it began with
            named.add((WORLD_MODEL, cycle.plan["parents"][WORLD_MODEL]))
    return {kept for key in named & rows.keys() for kept in (key, *_lineage(rows, rows[key]))}


def _lineage(rows: dict[Key, Version], row: Version) -> Iterable[Key]:
    """Yields a version's training world, its league, and its ancestors up to one that didn't regress."""
    if world := row.lineage.get("world_model"):
        yield WORLD_MODEL, world
    yield from ((AGENTS, member["version"]) for member in row.metrics.get("league", ()))
    while parent := row.lineage["parent"]:
        row = rows[row.name, parent]
        yield row.name, parent
        if not row.metrics.get("regressed"):
            return
