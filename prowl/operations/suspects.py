"""This module lists and exports imagined suspects. Nothing has confirmed them: they are situations to record next."""

from pathlib import Path

from infra.errors import NotFound
from infra.registry.tables import Document, StageResult
from prowl.workspace import Workspace


def listing(workspace: Workspace, cycle: int | None = None) -> list[Document]:
    number, found = _of_cycle(workspace, cycle)
    return [{"cycle": number, **suspect} for suspect in found.get("listed", ())]


def export(workspace: Workspace, cycle: int | None, path: Path) -> None:
    """Step 0 of each is a recorded state. No spec is written, as they must never be imported as recordings."""
    import pyarrow as pa

    from prowl.captures import exporting, names
    from prowl.captures.stored import stored_schema
    from world_model.data.episode import episodes_from_parquet

    found, schema = _of_cycle(workspace, cycle)[1], stored_schema(workspace)
    if not found or not schema:
        raise NotFound("No cycle has listed suspects. Only those with world.name=captures and trained agents do.")
    escaped = exporting.form_of(path) == "csv"
    table = exporting.EpisodeTable(schema, escaped).table(
        episodes_from_parquet(workspace.store.get(found["episodes"])), 0
    )
    listed = [
        suspect | {"recording": (names.escaped if escaped else str)(suspect["recording"])}
        for suspect in found["listed"]
    ]
    facts = pa.Table.from_pylist(listed).take(table["episode"])
    table = table.drop_columns(["episode", "details"]).rename_columns({"reward": "imagined_reward"})
    with exporting.table_writer(path) as write:
        write(pa.table([*facts.columns, *table.columns], [*facts.column_names, *table.column_names]))


def _of_cycle(workspace: Workspace, cycle: int | None) -> tuple[int | None, Document]:
    with workspace.registry.transaction() as tx:
        rows = [row for row in tx.all(StageResult, stage="failure_set") if cycle in (None, row.cycle)]
    return next(
        ((row.cycle, row.result["suspects"]) for row in reversed(rows) if row.result.get("suspects")), (None, {})
    )
