"""This module fills a fork's store and registry from its source, as if its base stages had run."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

from infra.registry import versions
from infra.registry.database import Transaction
from infra.registry.tables import (
    Alias,
    CaptureImport,
    Cycle,
    Document,
    EpisodeBatch,
    Judgement,
    LogEntry,
    Row,
    StageResult,
    StoredObject,
    Version,
)
from prowl.config.schema import COMPILED
from prowl.mining.confirmed import cases
from prowl.progress import Progress
from prowl.workspace import Workspace, cycles, forks, inbox, models
from prowl.workspace.forks import ForkRecord
from prowl.workspace.models import AGENTS, RENDERER, WORLD_MODEL
from prowl.workspace.results import BaseAgentsResult, BaseWorldModelResult, CapturesResult
from prowl.workspace.staging import StagedWrites
from world_model.data.episode import Episode, episodes_from_parquet, episodes_to_parquet

_ACTOR = "prowl fork"
# These metrics name versions, failures or pictures that the fork doesn't have.
_EMPTIED = ("league", "faults_left", "worst_frames")


def inherit(
    source: Workspace,
    fork: Workspace,
    simulator: list[str],
    program: str | None,
    progress: Progress | None,
    repay: Callable[[Episode], Episode] | None = None,
) -> ForkRecord:
    """Copies the episodes, the imports, the compiled worlds, and the champion and latest version of each model."""
    chosen = {name: found for name in (WORLD_MODEL, AGENTS, RENDERER) if (found := _versions(source, name))}
    with source.registry.transaction() as tx:
        batches, imports = _in_the_base(tx.all(EpisodeBatch)), tx.all(CaptureImport)
        tables = (Version, Alias, Judgement, LogEntry)
        compiled = [row for table in tables for row in tx.all(table) if vars(row)["name"].startswith(COMPILED)]
        labels = {row.digest: row.label for row in tx.all(StoredObject)}
    record = ForkRecord(
        source=str(source.path),
        source_id=source.record.id,
        source_cycles=cycles.completed(source),
        versions={f"{row.name}@v{number}": row.ref for rows in chosen.values() for number, row in enumerate(rows, 1)},
        world_model=len(chosen[WORLD_MODEL]),
        episodes=(episodes := sum(batch.episodes for batch in batches)),
        steps=sum(batch.steps for batch in batches),
        first_cycle=min(batch.cycle for batch in batches),
        simulator=simulator,
        contradictions=forks.contradictions(source),
    )
    if dismissed := sorted(cases.marked(source, "dismissed")):
        record.contradictions.append({"before": episodes, "episodes": dismissed})

    stored = [
        *(row for rows in chosen.values() for row in rows),
        *(row for row in compiled if isinstance(row, Version)),
    ]
    draft, digests = StagedWrites(fork), list(dict.fromkeys(_objects(source, batches, imports, stored)))
    of_episodes, copies = {batch.digest for batch in batches}, {}
    for done, digest in enumerate(digests):
        if progress:
            progress("Copying objects", done, len(digests))
        data = source.store.get(digest)
        if repay and digest in of_episodes:
            data = episodes_to_parquet([repay(episode) for episode in episodes_from_parquet(data)])
        copies[digest] = draft.put(data, f"inherited {labels.get(digest, 'object').removeprefix('inherited ')}")
    rows: list[Row] = [
        *(replace(batch, digest=copies[batch.digest]) for batch in batches),
        *(replace(row, cycle=None if row.cycle is None else cycles.BASE) for row in imports),
        *(replace(row) for row in compiled),
        *_base(source, record, program, chosen),
    ]
    draft.on_commit(lambda tx: [tx.add(row) for row in rows])
    for inherited in chosen.values():
        draft.on_commit(partial(_register, inherited=inherited, record=record, fork=fork))
    draft.commit()
    return record


def _versions(source: Workspace, name: str) -> list[Version]:
    """Returns a model's champion and then, if that is another, the version that training would go on from."""
    champion, latest = (models.aliased(source, name, alias) for alias in (versions.CHAMPION, versions.LATEST))
    if not champion or not latest:
        return []
    if name == WORLD_MODEL:
        latest = models.newest_sound_world(source, latest.version)
    return [champion, latest] if latest.version > champion.version else [champion]


def _in_the_base(batches: Sequence[EpisodeBatch]) -> list[EpisodeBatch]:
    """Renumbers the batches' cycles so that the last is the base. Captures stay in the base."""
    last, captured = max(batch.cycle for batch in batches), ("captures", inbox.PURPOSE)
    return [replace(batch, cycle=cycles.BASE if batch.purpose in captured else batch.cycle - last) for batch in batches]


def _objects(
    source: Workspace, batches: Sequence[EpisodeBatch], imports: Sequence[CaptureImport], stored: Sequence[Version]
) -> Iterator[str]:
    yield from (batch.digest for batch in batches)
    for row in imports:
        yield row.manifest
        yield from (batch["digest"] for batch in inbox.manifest_of(source, row)["batches"])
    for version in stored:
        yield version.manifest
        yield from json.loads(source.store.get(version.manifest))["files"].values()


def _base(source: Workspace, record: ForkRecord, program: str | None, chosen: dict[str, list[Version]]) -> list[Row]:
    """Returns the complete base cycle, with a result for each of its stages."""
    spec, unset = CapturesResult.of(source, cycles.BASE).spec, dict.fromkeys((WORLD_MODEL, AGENTS))
    firsts = {name: {"version": 1, "flagged": False, **_metrics(rows[0])} for name, rows in chosen.items()}
    if AGENTS in firsts:  # The fork plans its first cycle by the length of the source's episodes.
        lengths = cycles.lengths_before(source, cycles.next_id(source))
        firsts[AGENTS] |= {"episode_steps": lengths.episode, "verdict_steps": lengths.verdict}
    results: dict[str, Document] = {
        CapturesResult.stage: CapturesResult(
            spec=spec, episodes=0, steps=0, program=program, fork=asdict(record)
        ).to_document(),
        BaseWorldModelResult.stage: firsts[WORLD_MODEL],
        BaseAgentsResult.stage: firsts.get(AGENTS, {"skipped": BaseAgentsResult.of(source, cycles.BASE).skipped}),
    }
    return [
        Cycle(id=cycles.BASE, state=cycles.COMPLETE, plan={"steps": {}, "parents": unset, "champions": unset}),
        *(
            StageResult(cycle=cycles.BASE, stage=stage, result={**result, "seconds": 0.0})
            for stage, result in results.items()
        ),
    ]


def _register(tx: Transaction, inherited: Sequence[Version], record: ForkRecord, fork: Workspace) -> None:
    """Registers a model's versions, and makes the first the champion."""
    name, parent = inherited[0].name, None
    trained_on: dict[str, Document] = {WORLD_MODEL: {"failure_sets": []}, AGENTS: {"world_model": record.world_model}}
    for row in inherited:
        lineage: Document = {
            "parent": parent,
            "forked_from": f"{row.ref} of {record.source}",
            **trained_on.get(name, {}),
            "config": {"preset": fork.record.preset, **fork.record.settings},
            "dagster_run": None,
        }
        parent = versions.register(tx, name, cycles.BASE, row.digest, row.manifest, _metrics(row), lineage).version
    evidence = {"summary": "inherited", "findings": []}
    tx.add(Judgement(name=name, version=1, against=0, verdict="passed", evidence=evidence))
    versions.promote(tx, versions.resolve(tx, f"{name}@v1"), _ACTOR, f"the champion of {record.source}")


def _metrics(row: Version) -> Document:
    """The fork has no earlier version to fall back on, so an inherited one never counts as regressed."""
    metrics: Document = {key: [] if key in _EMPTIED else value for key, value in row.metrics.items()}
    return metrics | ({"regressed": False} if row.name == WORLD_MODEL else {})
