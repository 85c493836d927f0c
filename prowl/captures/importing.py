"""Puts recordings into a workspace. It imports all of a file, or nothing."""

import fcntl
import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from infra.locks import open_lock
from infra.registry.tables import CaptureImport, Cycle, Document
from prowl import paths
from prowl.captures import assembling, deriving
from prowl.captures.schema import Schema
from prowl.captures.spec import TableSpec
from prowl.captures.spill import SpilledTable
from prowl.captures.stored import stored_schema
from prowl.captures.tables import open_table
from prowl.config.layers import Choices
from prowl.config.reading import Settings
from prowl.config.schema import NO_REFERENCE
from prowl.config.world import WorldConfig
from prowl.errors import BadCaptures
from prowl.progress import Progress
from prowl.workspace import Record, Workspace, inbox, open_workspace, preparing
from prowl.workspace.episode_log import EpisodeLog, is_validation
from prowl.workspace.staging import StagedWrites
from prowl.worlds.playing.opening import open_world
from world_model import formats
from world_model.data.episode import Episode, episodes_to_parquet, in_batches
from world_model.data.spec import WorldSpec

_FINGERPRINT = 12  # bytes
_TOO_FEW = (
    "With so few episodes none is held out, so they can't show that a model is better. Split them, or import more."
)


class Source(Protocol):
    """Recordings that can be imported."""

    name: str

    def schema(self) -> Schema:
        """Returns the schema of the world that the recordings describe by themselves."""

    def episodes(self, schema: Schema) -> Iterable[Episode]:
        """Returns the recordings as episodes of the schema's world."""

    def warnings(self) -> list[str]:
        """Returns what the user should know, once the episodes have been read."""


class TableSource:
    """A table, as a source of recordings."""

    def __init__(self, spill: SpilledTable) -> None:
        self.spill, self.name = spill, spill.table.path.name

    def schema(self) -> Schema:
        return deriving.derive(self.spill)

    def episodes(self, schema: Schema) -> Iterable[Episode]:
        return assembling.episodes(self.spill, schema, "Checking episodes")

    def warnings(self) -> list[str]:
        return list(self.spill.warnings.values())


@contextmanager
def table_source(path: Path, spec: TableSpec, progress: Progress) -> Iterator[TableSource]:
    """Reads a table into a temporary folder, and yields it as a source."""
    with tempfile.TemporaryDirectory(prefix="prowl-import-") as folder:
        yield TableSource(SpilledTable(open_table(path, spec.encoding), spec, Path(folder), progress))


@dataclass
class _Staged:
    """New episodes, as files that are ready for the store."""

    folder: Path
    first: int  # they are numbered on from earlier imports
    batches: list[Document] = field(default_factory=list)
    fingerprints: bytearray = field(default_factory=bytearray)
    skipped: int = 0
    longest: int = 0

    @property
    def count(self) -> int:
        return len(self.fingerprints) // _FINGERPRINT

    def take(self, episodes: Iterable[Episode], known: Counter[bytes]) -> None:
        for index, batch in enumerate(in_batches(self._new(episodes, known))):
            (self.folder / str(index)).write_bytes(episodes_to_parquet(batch))
            held_out = sum(len(episode) for episode in batch if episode.validation)
            self.batches.append({"episodes": len(batch), "steps": sum(map(len, batch)), "validation_steps": held_out})

    def _new(self, episodes: Iterable[Episode], known: Counter[bytes]) -> Iterator[Episode]:
        """Yields the episodes that aren't known. A repeat within a file is kept, since real play can repeat itself."""
        for episode in episodes:
            mark = fingerprint(episode)
            if episode.unobserved and known[shorter := fingerprint(episode, len(episode) - 1)]:
                mark = shorter  # The workspace has it without its last step, whose next state wasn't recorded.
            if known[mark]:
                known[mark] -= 1
                self.skipped += 1
                continue
            number, self.longest = self.first + self.count, max(self.longest, len(episode))
            self.fingerprints += mark
            yield replace(episode, id=number, validation=is_validation(number) and not episode.restored)


def choose(path: Path, preset: str | None, *layers: Settings) -> Choices:
    """Returns the settings of an import. An empty workspace that names no world learns from captures alone."""
    record = Record.read(path)
    if record is None:
        return preparing.choose(path, preset, {"world": {"name": NO_REFERENCE}}, *layers)
    choices = preparing.choose(path, preset, *layers)
    if not any("name" in layer.get("world", {}) for layer in layers) and choices.resolve().world == WorldConfig():
        with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
            if not tx.count(Cycle) and not tx.count(CaptureImport):
                return choices.updated(None, {"world": {"name": NO_REFERENCE}})
    return choices


def import_captures(
    path: Path, choices: Choices, source: Source, progress: Progress, tell: Callable[[str], None]
) -> Document:
    """Imports a source and returns a report. A new workspace is made only once the whole source has passed."""
    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace(path)) if Record.read(path) else None
        if workspace:
            stack.enter_context(open_lock(paths.imports_lock_path(path), fcntl.LOCK_EX))
        earlier = inbox.imports(workspace) if workspace else []
        known = _known_schema(path, choices, workspace)
        schema = known or source.schema()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prowl-import-")))
        staged = _Staged(folder, sum(row.episodes for row in earlier))
        staged.take(source.episodes(schema), _fingerprints(workspace) if workspace else Counter())
        if not known and schema.world.max_steps == WorldSpec.max_steps:
            schema = replace(schema, world=replace(schema.world, max_steps=staged.longest))
        is_new, workspace = workspace is None, preparing.for_storing(path, choices, stack, tell)
        if is_new:
            stack.enter_context(open_lock(paths.imports_lock_path(path), fcntl.LOCK_EX))
            if inbox.imports(workspace):
                raise BadCaptures(f"Another import made the workspace in {path} meanwhile. Import {source.name} again.")
        if staged.count:
            _store(workspace, source.name, schema, staged, len(earlier) + 1, progress)
        return {
            "workspace": str(path),
            "world": workspace.world_name,
            "episodes": staged.count,
            "steps": sum(batch["steps"] for batch in staged.batches),
            "skipped": staged.skipped,
            "lacks": schema.missing,
            "warnings": source.warnings()
            + [_TOO_FEW] * (not any(map(is_validation, range(staged.first + staged.count)))),
        }


def fingerprint(episode: Episode, steps: int | None = None) -> bytes:
    """Hashes what happened in an episode's first steps, or in all of them. Adding 0 makes -0 and 0 alike."""
    states = None if steps is None else steps + 1
    numbers = (episode.values[:states] + 0, episode.actions[:steps] + 0, episode.rewards[:steps] + 0)
    digest = hashlib.blake2b(str(numbers[0].shape).encode(), digest_size=_FINGERPRINT)
    for array in (*numbers, episode.alive[:states], episode.terminated[:steps], episode.tiles):
        digest.update(array.tobytes())
    return digest.digest()


def _known_schema(path: Path, choices: Choices, workspace: Workspace | None) -> Schema | None:
    """Returns the schema of the earlier captures, or else the reference's, or None if there is neither."""
    found, config = stored_schema(workspace) if workspace else None, choices.resolve()
    if config.offline or (workspace and found and choices == workspace.record.choices):
        return found
    with open_world(path, config) as reference:
        if found and (found.missing or not found.world.same_layout(reference.spec)):
            raise BadCaptures(
                f"The earlier captures in {path} aren't of world {reference.name!r}. Use a new workspace."
            )
        return found or Schema.of(reference.spec)


def _fingerprints(workspace: Workspace) -> Counter[bytes]:
    known = Counter(map(fingerprint, EpisodeLog(workspace).stream()))
    for row in inbox.imports(workspace):
        data = workspace.store.get(inbox.manifest_of(workspace, row)["fingerprints"])
        known.update(data[start : start + _FINGERPRINT] for start in range(0, len(data), _FINGERPRINT))
    return known


def _store(workspace: Workspace, name: str, schema: Schema, staged: _Staged, number: int, progress: Progress) -> None:
    draft, label = StagedWrites(workspace), f"import {number}"
    with open_lock(paths.writers_lock_path(workspace.path), fcntl.LOCK_SH):
        for index, batch in enumerate(staged.batches):
            progress("Storing batches", index, len(staged.batches))
            batch["digest"] = draft.put((staged.folder / str(index)).read_bytes(), f"{label}, batch {index + 1}")
        manifest = {
            "format": formats.current("import"),
            "schema": schema.to_json(),
            "batches": staged.batches,
            "fingerprints": draft.put(bytes(staged.fingerprints), f"{label} fingerprints"),
        }
        row = CaptureImport(
            id=number,
            source=name.encode(errors="replace").decode(),
            episodes=staged.count,
            steps=sum(batch["steps"] for batch in staged.batches),
            manifest=draft.put(json.dumps(manifest).encode(), f"{label} manifest"),
        )
        draft.on_commit(lambda tx: tx.add(row))
        draft.commit()
