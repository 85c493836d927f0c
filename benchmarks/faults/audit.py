"""An audit reads what a workspace holds, and checks what must be true of it after a fault."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import dagster

from infra.locks import is_held
from infra.registry.tables import Alias, EpisodeBatch, FailureSet, StageResult, TrainingState, Version
from prowl import paths
from prowl.operations.maintenance.verifying import verify
from prowl.workspace import Record, ledger, models, open_workspace
from prowl.workspace.episode_log import EpisodeLog

_REGISTERING = {"base_world_model", "base_agents", "world_model", "agents", "renderer"}


@dataclass(frozen=True)
class StepCounts:
    batches: frozenset[str] = frozenset()
    stored: int = 0  # real steps in them
    counted: int = 0  # by the ledger
    unkept: int = 0  # of those, the probes' and the tests', which are never in a batch


def step_counts(path: Path) -> StepCounts:
    if Record.read(path) is None:
        return StepCounts()
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            batches = tx.all(EpisodeBatch)
        entries = ledger.entries(workspace)
    return StepCounts(
        frozenset(batch.digest for batch in batches),
        sum(batch.steps for batch in batches),
        sum(entry.steps for entry in entries),
        sum(entry.steps for entry in entries if entry.purpose in (ledger.PROBE, ledger.TEST)),
    )


def contents(path: Path) -> dict[str, str]:
    """Returns a digest of each thing that the stages have made."""
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            found = {row.ref: row.digest for row in tx.all(Version)}
            found |= {f"failure set {row.id}": row.manifest for row in tx.all(FailureSet)}
            found |= {f"{row.name}@{row.alias}": str(row.version) for row in tx.all(Alias)}
            found |= {f"stage {row.stage}": row.result.get("recorded", "") for row in tx.all(StageResult)}
        episodes = hashlib.sha256()
        for episode in EpisodeLog(workspace).stream():
            episodes.update(
                repr((episode.id, episode.validation)).encode() + episode.values.tobytes() + episode.actions.tobytes()
            )
    return found | {"episodes": episodes.hexdigest()}


def has_checkpoint(path: Path) -> bool:
    with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
        return bool(tx.count(TrainingState))


def damaged(path: Path) -> list[str]:
    with open_workspace(path) as workspace:
        return [entry["digest"] for entry in verify(workspace, lambda task, done, total: None)["damaged"]]


def flaws(path: Path) -> Iterator[str]:
    """Yields what is wrong with a workspace that nothing is using, whether or not its last run ended well."""
    if Record.read(path) is None:
        return
    if is_held(paths.lock_path(path)):
        yield "the lock is still held"
    yield from (f"object {digest} is damaged" for digest in damaged(path))
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            stages = [row.stage for row in tx.all(StageResult)]
            halves = tx.count(Version) - sum(stage in _REGISTERING for stage in stages)
            halves = halves or tx.count(FailureSet) - stages.count("failure_set")
            champions = tx.all(Alias, alias="champion")
        if halves:
            yield "a stage is half registered"
        for alias in champions:
            models.load(workspace, models.numbered(workspace, alias.name, alias.version))


def leftovers(path: Path) -> Iterator[str]:
    """Yields what a run that ended well should have cleared away."""
    with dagster.DagsterInstance.from_config(str(path / "dagster")) as instance:
        yield from (f"a Dagster run is still {run.status.value}" for run in instance.get_runs() if not run.is_finished)
    with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
        yield from (f"a checkpoint of the {state.name} is left" for state in tx.all(TrainingState))
