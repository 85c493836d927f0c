"""What a workspace holds at one moment, and what must be true of it after a fault."""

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
class Books:
    batches: frozenset[str] = frozenset()
    stored: int = 0  # real steps in them
    counted: int = 0  # by the ledger
    unkept: int = 0  # of those, the probes' and the tests', which are never in a batch


def books(path: Path) -> Books:
    if Record.read(path) is None:
        return Books()
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            batches = tx.all(EpisodeBatch)
        entries = ledger.entries(workspace)
    return Books(
        frozenset(each.digest for each in batches),
        sum(each.steps for each in batches),
        sum(each.steps for each in entries),
        sum(each.steps for each in entries if each.purpose in (ledger.PROBE, ledger.TEST)),
    )


def contents(path: Path) -> dict[str, str]:
    """A digest of each thing that the stages have made."""
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            found = {each.ref: each.digest for each in tx.all(Version)}
            found |= {f"failure set {each.id}": each.manifest for each in tx.all(FailureSet)}
            found |= {f"{each.name}@{each.alias}": str(each.version) for each in tx.all(Alias)}
            found |= {f"stage {each.stage}": each.result.get("recorded", "") for each in tx.all(StageResult)}
        episodes = hashlib.sha256()
        for each in EpisodeLog(workspace).stream():
            episodes.update(repr((each.id, each.validation)).encode() + each.values.tobytes() + each.actions.tobytes())
    return found | {"episodes": episodes.hexdigest()}


def has_checkpoint(path: Path) -> bool:
    with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
        return bool(tx.count(TrainingState))


def damaged(path: Path) -> list[str]:
    with open_workspace(path) as workspace:
        return [each["digest"] for each in verify(workspace, lambda task, done, total: None)["damaged"]]


def flaws(path: Path) -> Iterator[str]:
    """Of a workspace that nothing is using, whether or not its last run ended well."""
    if Record.read(path) is None:
        return
    if is_held(paths.lock_path(path)):
        yield "the lock is still held"
    yield from (f"object {each} is damaged" for each in damaged(path))
    with open_workspace(path) as workspace:
        with workspace.registry.transaction() as tx:
            stages = [each.stage for each in tx.all(StageResult)]
            halves = tx.count(Version) - sum(each in _REGISTERING for each in stages)
            halves = halves or tx.count(FailureSet) - stages.count("failure_set")
            champions = tx.all(Alias, alias="champion")
        if halves:
            yield "a stage is half registered"
        for each in champions:
            models.load(workspace, models.numbered(workspace, each.name, each.version))


def leftovers(path: Path) -> Iterator[str]:
    """After a run that ended well."""
    with dagster.DagsterInstance.from_config(str(path / "dagster")) as instance:
        yield from (
            f"a Dagster run is still {each.status.value}" for each in instance.get_runs() if not each.is_finished
        )
    with open_workspace(path) as workspace, workspace.registry.transaction() as tx:
        yield from (f"a checkpoint of the {each.name} is left" for each in tx.all(TrainingState))
