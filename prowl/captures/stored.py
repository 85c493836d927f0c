"""Reads the captures that a workspace holds, whether recorded or imported."""

from collections.abc import Iterator

from prowl.captures.schema import Schema
from prowl.workspace import Workspace, cycles, inbox
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode, episodes_from_parquet
from world_model.data.spec import WorldSpec


def schema_of(workspace: Workspace) -> Schema | None:
    """Returns the schema of the first import, which all later ones fit."""
    schemas = (Schema.from_json(inbox.manifest_of(workspace, row)["schema"]) for row in inbox.imports(workspace))
    return next(schemas, None)


def stored_schema(workspace: Workspace) -> Schema | None:
    captured = cycles.result_of(workspace, cycles.BASE, "captures")
    return schema_of(workspace) or (Schema.of(WorldSpec.from_json(captured["spec"])) if captured else None)


def stored_episodes(workspace: Workspace, everything: bool = False) -> Iterator[Episode]:
    """Yields the recorded captures, or with `everything` all that was played, and then every imported one."""
    yield from EpisodeLog(workspace).stream(**({} if everything else {"purpose": "captures"}))
    for row in inbox.imports(workspace):
        for batch in inbox.manifest_of(workspace, row)["batches"]:
            yield from episodes_from_parquet(workspace.store.get(batch["digest"]))
