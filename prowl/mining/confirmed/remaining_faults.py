"""A failure isn't fixed while a fault that it names remains, however low its regret has fallen."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from infra.registry.tables import FailureCase, FailureSet
from prowl.execution.context import HasData
from prowl.mining.confirmed import scoring
from prowl.mining.confirmed.column_names import exported_names
from prowl.mining.confirmed.failures import REWARD, STATUS, Fault
from prowl.workspace import Workspace
from world_model.data.episode import Episode
from world_model.data.spec import WorldSpec
from world_model.networks.model import SimulationModel
from world_model.scoring.regret import Comparison

_GONE = 0.5  # A fault is gone when it is within the tolerance, and at most this share of what it was.
_MARGIN = 2  # Whether a step is put down to chance depends on so many steps after it.


def faults_left(runtime: HasData, model: SimulationModel, regrets: Mapping[int, float]) -> list[int]:
    """Returns the failures whose new regret is within their threshold, while a fault of theirs remains."""
    with runtime.workspace.registry.transaction() as tx:
        found = (tx.one(FailureCase, episode=episode) for episode in sorted(regrets))
        low = [case for case in found if case and regrets[case.episode] <= case.threshold]
    faults, settings = named_faults(runtime.workspace, low), runtime.config.mining
    episodes = runtime.episodes.some([case.episode for case in low])
    starts = [_first_steps(episode, case.diverged_at + _MARGIN) for episode, case in zip(episodes, low, strict=True)]
    return [
        case.episode
        for case, real, comparison in zip(low, starts, scoring.compare(model, starts, settings), strict=True)
        if remains(model.spec, faults[case.episode], case.diverged_at, real, comparison, settings.tolerance)
    ]


def named_faults(workspace: Workspace, cases: Sequence[FailureCase]) -> dict[int, list[Fault]]:
    """Reads the faults of some failures from their sets, by episode."""
    cycles = {case.cycle for case in cases}
    with workspace.registry.transaction() as tx:
        sets = [row for row in tx.all(FailureSet) if row.cycle in cycles]
    return {
        failure["episode"]: [Fault(**fault) for fault in failure["faults"]]
        for row in sets
        for failure in json.loads(workspace.store.get(row.manifest))["failures"]
    }


def remains(
    spec: WorldSpec, faults: Sequence[Fault], diverged_at: int, real: Episode, comparison: Comparison, tolerance: float
) -> bool:
    """Says whether a new prediction still has any of the faults.

    A model's standard deviations change from version to version, so a fault is measured in those that it was found in.
    """
    step, predicted = diverged_at - 1, comparison.predicted
    slots = {entity.name: slot for slot, entity in enumerate(spec.entities)}
    properties = [*(column.property for column in spec.columns), STATUS, REWARD]
    for fault in faults:
        slot = slots[fault.entity]
        error = comparison.errors[step, slot, [name == fault.property for name in properties]].max()
        if error and fault.gap and fault.property == REWARD:
            error = fault.error * abs(predicted.rewards[step, slot] - real.rewards[step, slot]) / fault.gap
        elif error and fault.gap:
            place = diverged_at, slot, exported_names(spec).index(fault.column)
            error = fault.error * abs(predicted.values[place] - real.values[place]) / fault.gap
        if error > min(tolerance, _GONE * fault.error):
            return True
    return False


def _first_steps(episode: Episode, steps: int) -> Episode:
    by_step = {name: getattr(episode, name)[:steps] for name in ("actions", "rewards", "terminated", "truncated")}
    return replace(episode, values=episode.values[: steps + 1], alive=episode.alive[: steps + 1], **by_step)
