"""The captures that a workspace holds, recorded or imported."""

from collections.abc import Iterator

from prowl.captures.schema import Schema
from prowl.workspace import Workspace, cycles, inbox
from prowl.workspace.episode_log import EpisodeLog
from world_model.episode import Episode, episodes_from_parquet
from world_model.spec import WorldSpec


def stored_schema(workspace: Workspace) -> Schema | None:
    captured = cycles.result_of(workspace, cycles.BASE, "captures")
    return inbox.schema_of(workspace) or (Schema.of(WorldSpec.from_json(captured["spec"])) if captured else None)


def stored_episodes(workspace: Workspace, everything: bool = False) -> Iterator[Episode]:
    """The recorded captures, or with `everything` all that was played, and then the imported ones, waiting or not."""
    yield from EpisodeLog(workspace).stream(**({} if everything else {"purpose": "captures"}))
    for row in inbox.imports(workspace):
        for batch in inbox.manifest_of(workspace, row)["batches"]:
            yield from episodes_from_parquet(workspace.store.get(batch["digest"]))
