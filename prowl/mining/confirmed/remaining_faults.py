"""A failure isn't fixed while the fault that it was filed under remains, however low its regret has fallen."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import sqlalchemy as sql

from infra.registry.tables import Document, FailureCase, FailureSet
from prowl.config.schema import MiningConfig
from prowl.mining.confirmed import scoring
from prowl.mining.confirmed.column_names import exported_names
from prowl.mining.confirmed.failures import REWARD, STATUS, Fault
from prowl.workspace import Workspace
from prowl.workspace.episode_log import EpisodeLog
from world_model.data.episode import Episode
from world_model.networks.model import SimulationModel
from world_model.scoring.regret import Comparison

REMAINS, GONE, FORGIVEN = "remains", "gone", "put down to chance"
_GONE = 0.5  # A fault is gone when it is within the tolerance, and at most this share of what it was.
_MARGIN = 2  # Whether a step is put down to chance depends on so many steps after it.


def faults_left(
    workspace: Workspace, log: EpisodeLog, settings: MiningConfig, model: SimulationModel, regrets: Mapping[int, float]
) -> list[int]:
    """Returns the failures whose new regret is within their threshold, while their first fault remains."""
    with workspace.registry.transaction() as tx:
        query = sql.select(FailureCase).filter_by(workspace=tx.workspace).where(FailureCase.episode.in_(regrets))
        found = tx.session.scalars(query.order_by(FailureCase.episode))
        low = [case for case in found if regrets[case.episode] <= case.threshold]
    filed, episodes = as_filed(workspace, low), log.some([case.episode for case in low])
    starts = [_first_steps(episode, case.diverged_at + _MARGIN) for episode, case in zip(episodes, low, strict=True)]
    return [
        case.episode
        for case, comparison in zip(low, scoring.compare(model, starts, settings), strict=True)
        if outcomes(filed[case.episode], comparison, settings.tolerance)[0] == REMAINS
    ]


def as_filed(workspace: Workspace, cases: Sequence[FailureCase]) -> dict[int, Document]:
    """Reads some failures from the manifests of their sets, by episode."""
    query = sql.select(FailureSet.manifest).where(FailureSet.cycle.in_({case.cycle for case in cases}))
    with workspace.registry.transaction() as tx:
        manifests = tx.session.scalars(query.filter_by(workspace=tx.workspace)).all()
    return {
        failure["episode"]: failure
        for manifest in manifests
        for failure in json.loads(workspace.store.get(manifest))["failures"]
    }


def outcomes(filed: Document, comparison: Comparison, tolerance: float) -> list[str]:
    """Says what has become of each of a failure's faults in a new prediction.

    A model's standard deviations change from version to version, so a fault is measured in those that it was found in.
    """
    step, spec = filed["diverged_at"] - 1, comparison.model.spec
    slots = {entity.name: slot for slot, entity in enumerate(spec.entities)}
    properties, found = [*(column.property for column in spec.columns), STATUS, REWARD], []
    for fault in (Fault(**fields) for fields in filed["faults"]):
        slot, columns = slots[fault.entity], [name == fault.property for name in properties]
        error, forgiven = comparison.errors[step, slot, columns].max(), comparison.forgiven[step, slot, columns].any()
        if error and fault.gap:
            column = exported_names(spec).index(fault.column) if fault.column else -1
            error = fault.error * abs(comparison.gaps[step, slot, column]) / fault.gap
        remains = error > min(tolerance, _GONE * fault.error)
        found.append(REMAINS if remains else FORGIVEN if forgiven and not error else GONE)
    return found


def _first_steps(episode: Episode, steps: int) -> Episode:
    by_step = {name: getattr(episode, name)[:steps] for name in ("actions", "rewards", "terminated", "truncated")}
    return replace(episode, values=episode.values[: steps + 1], alive=episode.alive[: steps + 1], **by_step)
